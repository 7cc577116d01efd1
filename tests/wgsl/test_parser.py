"""The parser, with naga as the judge of what is WGSL and of what it means."""

import random
import re

import pytest

import hesper_typed as ht
from hesper_typed import gpu, runtime
from hesper_typed.wgsl import syntax as s
from hesper_typed.wgsl.lexer import tokenize
from hesper_typed.wgsl.parser import NestingError, WgslSyntaxError, parse
from tests.wgsl.printer import show

AWKWARD = """
diagnostic(off, derivative_uniformity,); requires pointer_composite_access;
/* fn hidden() { /* nested } */ // still inside
   */ // } @compute fn /* opens nothing
;; const N = 0x4u; override ÉCHELLE: f32 = .5; @id(7) override flag = true;
const_assert N < 5 && N > 3;
alias Grid = array<array<vec2<u32>, (N >> 1)>, 1 << 1,>;
struct 点 { @align(16) @size(32,) x·y: vec3<f32>, array: mat2x2<f32>, }
@binding(0) @group(0) var<storage, read_write,> out: array<atomic<u32>>;
var<private> grid: Grid; var<private> inferred = vec2(1e3f, 0x1.8p-1);
@must_use fn\u2028pick(p: ptr<function, array<i32, 2>>, i: i32,) -> i32 { return (*p)[i]; }
fn nothing() { return; }
@diagnostic(off, a.b) @workgroup_size(N, 1,) @compute
fn main(@builtin(local_invocation_index) lane: u32) {
    var a = 1; var<function> b: i32; const c = 3; // A carriage return ends this.\rb = 2;
    var v: array<vec2<i32>, 1>= array(vec2<i32>(a, b,));
    var pair = array<i32, select(1, 2, 2 >= 1)>();
    let tests = vec4(a < b || b > c, (a < b) != (b > c), i32(a < b) > c, v[i32(a < b)].x > c);
    let vec4 = a - -b * *&a/**/+~c; let max = vec4 << 1u; _ = tests;
    { let a = 1.f; let b = a; } ; {}
    (a)++; *&b = pick(&pair, 0); pair[1]--; a >>= 1u; a <<= 1u; v[0].y %= max;
    if a > 1 { nothing(); } else if (a < 0) {} else { a = 0; }
    switch a { case 1, 2,: { break; } case c {} default: {} }
    switch (b) { case 0, default {} }
    loop { let next = a + 1; if a == 9 { continue; } continuing { a = next; break if a > 9; } }
    loop { break; }
    for (;;) { break; }
    for (nothing(); a < b; nothing()) { a++; }
    for (var lane = 0u; lane < N; lane += 1u) { atomicAdd(&out[lane], 1u); }
    while !(a >= 0) { a = 0; }
    const_assert(c == 3);
} /* The end closes this.
"""


def naga_error(source):
    try:
        runtime.compile_check("a test", source)
    except ht.CompileError as error:
        return error
    return None


def expression(text):
    return parse(f"const x = {text};").declarations[0].initializer


def test_awkward_wgsl_survives_a_round_trip():
    assert naga_error(AWKWARD) is None
    unit = parse(AWKWARD)
    printed = show(unit)
    assert naga_error(printed) is None
    assert repr(parse(printed)) == repr(unit)
    assert "b = 2;" in printed
    assert "hidden" not in printed
    kinds = {kind for kind in vars(s).values() if s.Node in getattr(kind, "__bases__", ())}
    assert set(map(type, s.walk(unit))) == kinds


def test_spans_nest_in_order_and_hold_their_nodes():
    unit = parse(AWKWARD)
    for node in s.walk(unit):
        below = s.children(node)
        if not isinstance(node, s.Loop):
            edges = [node.span[0], *(edge for child in below for edge in child.span), node.span[1]]
            assert edges == sorted(edges)
        if isinstance(node, s.Expression) and not unit.text(node).endswith(";"):
            assert repr(expression(unit.text(node))) == repr(node)
    main = unit.declarations[-1]
    assert (unit.line(main), AWKWARD[slice(*main.name_span)]) == (13, "main")
    assert AWKWARD[slice(*main.parameters_span)] == "@builtin(local_invocation_index) lane: u32"
    assert {"pick", "nothing", "atomicAdd"} < set(main.callees)


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a<b>(c)", "a<b>(c)"),
        ("f(a<b, c>(d))", "f(a<b, c>(d))"),
        ("f(a<b, (c>d))", "f((a < b), (c > d))"),
        ("a<b || c>d", "((a < b) || (c > d))"),
        ("a<(b || c)>()", "a<(b || c)>()"),
        ("a<b<c>>()", "a<b<c>>()"),
        ("a<b<<c>()", "a<(b << c)>()"),
        ("a<(b>>c)", "(a < (b >> c))"),
        ("a[b<c]>d", "(a[(b < c)] > d)"),
        ("a<=b>c", "((a <= b) > c)"),
        ("1<b>c", "((1 < b) > c)"),
        ("true<b>c", "((true < b) > c)"),
        ("-a.b[c]*d", "((-a.b[c]) * d)"),
        ("0xe+1", "(0xe + 1)"),
    ],
)
def test_angle_brackets_and_other_ambiguities(text, tree):
    assert show(expression(text)) == tree


@pytest.mark.parametrize(
    ("text", "value", "suffix"),
    [
        ("0", 0, ""),
        ("12u", 12, "u"),
        ("12lu", 12, "lu"),
        ("0X1f", 31, ""),
        ("0xffi", 255, "i"),
        ("3f", 3.0, "f"),
        ("01.", 1.0, ""),
        (".5h", 0.5, "h"),
        ("1E+2", 100.0, ""),
        ("0x1.f", 1.9375, ""),
        ("0x.8p2f", 2.0, "f"),
        ("false", False, ""),
    ],
)
def test_literals(text, value, suffix):
    literal = expression(text)
    assert (literal.value, type(literal.value), literal.suffix) == (value, type(value), suffix)


def test_operators_group_as_they_do_on_the_device():
    rng = random.Random(0)

    def joined(part, operators, count):
        return part() + "".join(f" {rng.choice(operators)} {part()}" for _ in range(count))

    def word():
        return rng.choice(["", "~"]) + f"w[{rng.randrange(4)}]"

    def number(operators=("+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^")):
        return joined(word, operators, 4)

    def test():
        return joined(lambda: number("+-*%"), ["<=", "==", "!="], 1)

    def run(source):
        out = gpu.Buffer(4 * len(values))
        gpu.Shader(source).dispatch(1, out=out)
        return out.read(ht.uint32).tolist()

    values = [number() for _ in range(40)]
    values += [f"u32({joined(test, ['&&', '||'], 3)})" for _ in range(20)]
    source = f"""
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(1) fn main() {{
            var w = array(3u, 5u, 11u, 1234567u);
            {" ".join(f"out[{at}] = {value};" for at, value in enumerate(values))}
        }}"""
    assert run(show(parse(source))) == run(source)
    assert len(set(run(source))) > 20


def test_of_mutants_it_accepts_all_that_naga_does_and_refuses_most_others():
    rng, (_, starts, ends) = random.Random(0), tokenize(AWKWARD)
    words = [AWKWARD[start:end] for start, end in zip(starts, ends, strict=True)]
    valid = refused = 0
    for _ in range(400):
        mutant, at = list(words), rng.randrange(len(words))
        mutant[at : at + rng.randrange(3)] = rng.choices(words, k=rng.randrange(2))
        error = naga_error(source := " ".join(mutant))
        valid += error is None
        try:
            parse(source)
        except WgslSyntaxError:
            assert error is not None, source
            refused += 1
    assert valid > 40
    assert refused > 200


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("fn f() { let x = a<b>c; }", "expected `;`, found `c`"),
        ("fn f() { let x = ; }", "expected an expression, found `;`"),
        ("fn f() { let x; }", "expected `=`, found `;`"),
        ("fn f() { let x = 01; }", "expected `;`, found `1`"),
        ("fn f() { let x = 1--1; }", "expected `;`, found `--`"),
        ("fn f() { let loop = 1; }", "expected a name, found `loop`"),
        ("fn f() { let 😀 = 1; }", "expected a name, found `😀`"),
        ("fn f() {\xa0}", r"expected a statement, found '\xa0'"),
        ("fn f() { f(1 2); }", "expected `,` or `)`, found `2`"),
        ("fn f(a: u32) { a; }", "expected an assignment, found `;`"),
        ("fn f() { if true {} else return; }", "expected `{`, found `return`"),
        ("fn f() { else {} }", "expected a statement, found `else`"),
        ("fn f() { continuing {} }", "expected `}`, found `continuing`"),
        ("fn f() { switch 1 { return; } }", "expected `case` or `default`, found `return`"),
        ("fn f() { @id(0) return; }", "expected a statement with braces after an attribute"),
        ("fn f() { // }", "expected `}`, found the end of the text"),
        ("struct S { a: u32; }", "expected `,` or `}`, found `;`"),
        ("alias A = array<>;", "expected a template argument, found `>`"),
        ("let x = 1;", "expected a declaration, found `let`"),
        ("enable f16;", "expected a declaration, found `enable`"),
    ],
)
def test_a_mistake_gives_its_line_and_cause(mistake, cause):
    source = f"/* one\ntwo */ const fine = 1;\n{mistake}"
    with pytest.raises(WgslSyntaxError, match=f"^line 3: {re.escape(cause)}"):
        parse(source)
    assert naga_error(source) is not None


@pytest.mark.parametrize("opening", ["{", "if true {", "loop { break;", "for (;;) {"])
def test_braces_nest_as_deep_as_in_naga(opening):
    deepest, deeper = (f"fn f() {{ {opening * depth} {'}' * depth} }}" for depth in (126, 127))
    assert sum(isinstance(node, s.Compound) for node in s.walk(parse(deepest))) == 127
    assert naga_error(deepest) is None
    with pytest.raises(WgslSyntaxError, match="braces are nested over 127 deep"):
        parse(deeper)
    assert "nesting limit" in str(naga_error(deeper))


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("(", ")"), ("f(", ")"), ("a[", "]"), ("!", ""), ("a<", ">"), ("a + a * (", ")")],
)
def test_expressions_nest_past_pythons_stack_and_are_then_refused(opening, closing):
    nodes = list(s.walk(expression(f"{opening * 2000}z{closing * 2000}")))
    assert nodes[-1].name == "z"
    with pytest.raises(NestingError, match="line 1: an expression is nested over 2,000 deep"):
        expression(f"{opening * 2001}z{closing * 2001}")


def test_long_chains_are_not_nesting():
    (function,) = parse(f"fn f() {{ if a {{}} {'else if a {}' * 3000} }}").declarations
    assert len(function.body.statements[0].branches) == 3001
    assert len(list(s.walk(expression("a" + " + a" * 3000)))) == 6001
