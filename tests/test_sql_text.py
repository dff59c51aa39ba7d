"""Whatever is not ours in a query reaches Spark as it was written."""

import re

import pytest
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.spatial_sql.syntax import conjuncts, function_of, is_plain_literal
from sparkgeo.sql_text.parser import parse
from sparkgeo.sql_text.splicing import text_of

EXPRESSIONS = r"""
'O''Hare'
TIMESTAMP '2024-05-10 00:00:00' - INTERVAL 1 DAY 2 HOURS
- INTERVAL '1 2' DAY TO HOUR
INTERVAL -1 YEAR +2 MONTH
INTERVAL '1' DAY * t.n
INTERVAL '1 day 2 hours'
INTERVAL 1 DAY '2' HOUR
1.25BD + 5L + 1e3 + 1E-3D + .5 + 5. + 2Y + 1.5F+1e2BD
t.n >>> 1
t.n >> 1 << 2 & 3 | 4 ^ ~t.n
cast(t.n as array<array<array<int>>>)
cast(t.n as struct<a:int,b:map<string,array<int>>>)
TIME '10:00:00'
TIMESTAMP_NTZ '2020-01-01'
r'a\b'
'a\'b\u0041\%' "x"
X'1F'
t.n::string
t.v:a.b[0]::int
t.s COLLATE UTF8_LCASE = 'a'
t.s LIKE ANY ('a%', 'b')
t.s NOT ILIKE 'a' ESCAPE '/'
t.s RLIKE 'a'
t.s NOT REGEXP 'a'
t.n IS NOT DISTINCT FROM 1
t.n = 1 IS UNKNOWN
t.n NOT BETWEEN 1 AND t.k
! (t.n == 1)
t.n <=> 1
(t.n, t.k) IN ((1,2))
t.n IN (SELECT 1 UNION SELECT t.k ORDER BY 1 LIMIT 1)
((SELECT 1) UNION (SELECT 2) ORDER BY 1 LIMIT 1)
CASE t.n WHEN 1 THEN t.k ELSE +t.k END
if(t.n>1, t.k, 2)
struct(t.n AS a, t.k).a
struct(t.n, t.k)
named_struct('a', t.n)
array(t.n, 2)[t.k]
map(t.n, 2)[t.k]
transform(array(1), x -> x + t.n)
aggregate(array(1), 0, (a, b) -> a + b + t.n)
trim(BOTH 'a' FROM t.s)
substring(t.s FROM t.n FOR 2)
substr(t.s FROM t.n FOR 2)
overlay(t.s PLACING 'a' FROM t.n)
position('a' IN t.s)
extract(DOW FROM t.d)
extract(YEAR FROM t.d)
timestampadd(DAY, t.n, t.d)
sum(t.n) FILTER (WHERE t.k > 1) OVER (PARTITION BY t.k ORDER BY t.n DESC NULLS FIRST ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)
first(t.n IGNORE NULLS)
lag(t.n) IGNORE NULLS OVER w
percentile_cont(0.5) WITHIN GROUP (ORDER BY t.n)
listagg(DISTINCT t.s, ',') WITHIN GROUP (ORDER BY t.s)
count(DISTINCT t.n, t.k)
mask(t.s, lowerChar => 'x')
t.n DIV 2 % 3
t.s || 'a' || t.s
current_date
date(t.s)
string(t.n)
decimal(t.n)
timestamp(t.s)
left(t.s, 1)
exists(array(1), x -> x = t.n)
any(t.n > 1)
like(t.s, 'a')
isnull(t.n)
IDENTIFIER('a')
t.`a``b`
t.n /* a /* b */ c */ + 1
try_cast(t.n AS interval day)
cast(t.n AS decimal(10,2))
ceil(t.n, 1)
${x}
t.n = 1 = true
convert_timezone('a', t.d)
grouping(t.n)
""".strip().splitlines()  # noqa: E501
STATEMENTS = """
SELECT /*+ BROADCAST(t), REPARTITION(3, t.n) */ t.n FROM t
SELECT t.n FROM t UNION ALL SELECT t.k FROM t INTERSECT SELECT t.n FROM t ORDER BY n LIMIT 1 OFFSET 2
SELECT t.n FROM t UNION ALL SELECT t.k FROM t SORT BY n
SELECT t.n FROM t MINUS SELECT t.k FROM t DISTRIBUTE BY n SORT BY n LIMIT ALL
SELECT t.n FROM t UNION SELECT t.k FROM t CLUSTER BY n
WITH a AS (SELECT t.n FROM t), b(x) AS (VALUES (1)) (WITH a AS (SELECT 2) SELECT t.n FROM a t)
WITH a AS (SELECT t.n FROM t) SELECT 1 UNION SELECT t.n FROM t LIMIT 1;
FROM t SELECT t.n WHERE t.k = 1
SELECT t.n FROM t TABLESAMPLE (50 PERCENT) REPEATABLE (1) t LATERAL VIEW OUTER explode(t.a) e AS x WHERE t.n > 1
SELECT * FROM t PIVOT (sum(t.n) FOR k IN (1 AS a, 2))
SELECT * FROM t UNPIVOT INCLUDE NULLS (v FOR k IN (a, b))
SELECT t.n FROM t GROUP BY t.n, t.k GROUPING SETS ((t.n), ()) HAVING t.n > 1 WINDOW w AS (ORDER BY t.n) QUALIFY t.n > 1 ORDER BY ALL
SELECT t.n FROM t GROUP BY t.n WITH ROLLUP
SELECT t.n FROM t GROUP BY CUBE(t.n, t.k)
SELECT t.* EXCEPT (n), explode(t.m) AS (a, b) FROM VALUES (1, 2), (3, 4) AS t(n, k), range(3), LATERAL (SELECT t.n)
INSERT INTO x PARTITION (a = 1) (b, c) SELECT t.n FROM t
INSERT OVERWRITE x BY NAME SELECT t.n FROM t
WITH a AS (SELECT 1) INSERT INTO x SELECT t.n FROM t
CREATE TABLE x USING parquet PARTITIONED BY (n) TBLPROPERTIES ('a'='b') AS SELECT t.n FROM t
CREATE OR REPLACE TEMP VIEW x (a COMMENT 'b') AS WITH a AS (SELECT 1) SELECT t.n FROM t
CACHE TABLE x AS SELECT t.n FROM t
ALTER VIEW x AS SELECT t.n FROM t
MERGE INTO a USING t ON a.n = t.n WHEN MATCHED THEN UPDATE SET a.k = t.k WHEN NOT MATCHED THEN INSERT *
SELECT t.n FROM parquet.`/a` t JOIN (TABLE b) u ON t.n = u.n ANTI JOIN (a JOIN b USING (n)) ON true
SELECT t.n FROM t VERSION AS OF 1 WHERE t.n > 1
(SELECT t.n FROM t) ORDER BY t.n LIMIT 1
SELECT t.n FROM ((SELECT t.n FROM t) UNION (SELECT 1) LIMIT 1) t
SELECT TRANSFORM (t.n) USING 'cat' AS (a) FROM t
VALUES (1) UNION SELECT t.n FROM t
""".strip().splitlines()  # noqa: E501


def assert_only_columns_change(query):
    """Replace each t.column with u.column. Only spaces may be added."""
    statement = parse(query)
    for column in list(statement.find_all(exp.Column)):
        if column.table == "t" and not column.is_star:
            column.replace(exp.column(column.this, "u"))
    expected = re.sub(r"\bt\.(?!\*)", "u.", query)
    assert text_of(statement).replace(" ", "") == expected.replace(" ", "")


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_keeps_its_text_in_place_and_when_moved(text):
    query = f"SELECT {text}, st.x(g) FROM t WHERE {text} AND t.z -- why\n AND ({text})"
    statement = parse(query)
    assert text_of(statement) == query
    assert list(map(text_of, conjuncts(statement.args["where"])[:2])) == [text, "t.z"]
    call = statement.expressions[1]
    assert function_of(call).name == "ST_X"
    call.replace(exp.Literal.number(1))
    assert text_of(statement) == query.replace("st.x(g)", " 1 ")
    assert_only_columns_change(query)


@pytest.mark.parametrize("query", STATEMENTS)
def test_a_statement_keeps_its_text(query):
    statement = parse(query)
    assert text_of(statement) == query
    assert all(text_of(part) in query for part in statement.find_all(exp.Query, exp.CTE))
    assert_only_columns_change(query)


def test_a_long_condition_needs_no_deep_recursion():
    assert_only_columns_change("SELECT " + " OR ".join(f"t.n = {n}" for n in range(1200)))


def test_the_last_select_of_a_union_is_without_the_union_s_limit():
    union = parse("SELECT 1 UNION SELECT 2 INTERSECT SELECT 3 ORDER BY 1 LIMIT 1")
    assert text_of(union.expression).strip() == "SELECT 2 INTERSECT SELECT 3"


def test_a_change_that_cannot_be_spliced_is_refused():
    statement = parse("SELECT 1 FROM t")
    statement.set("distinct", exp.Distinct())
    with pytest.raises(InputError, match="cannot put its spatial steps"):
        text_of(statement)


def test_question_marks_are_named_outside_strings_and_comments():
    assert text_of(parse("SELECT '?', ?::int /* ? */,?")) == "SELECT '?',  :_0 ::int /* ? */, :_1 "


def test_spark_reads_the_strings_that_have_escapes():
    items = parse(r"SELECT 'a', -1.5, true, 'a''b', 'a\%', '${x}', r'a', 1L").expressions
    assert list(map(is_plain_literal, items)) == [True] * 3 + [False] * 5
