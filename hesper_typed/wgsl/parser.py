"""A recursive-descent parser of WGSL.

It checks the grammar alone, and leaves names and types to the compiler. Where naga accepts more
than the specification, so does this: operators mix without parentheses, at C's precedence.
"""

from collections.abc import Callable
from typing import Final, NoReturn, TypeVar

from hesper_typed.wgsl import syntax as s
from hesper_typed.wgsl.lexer import END, TEMPLATE_END, TEMPLATE_START, is_word, tokenize
from hesper_typed.wgsl.trampoline import Recursive, run

T = TypeVar("T")

MAX_BRACE_DEPTH: Final = 127
"""WGSL's limit, and naga's."""
MAX_EXPRESSION_DEPTH: Final = 2000
"""Of brackets and prefix operators. Naga sets no limit, and overflows its stack before 3,000."""

_LEVELS: Final = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE: Final = {x: level for level, row in enumerate(_LEVELS, 1) for x in row.split()}
_DIGITS: Final = frozenset("0123456789")
_PREFIXES: Final = frozenset("-!~*&")
_ASSIGNMENTS: Final = frozenset(f"{x}=" for x in ("", *"+-*/%&|^", "<<", ">>"))
_DIRECTIVES: Final = ("enable", "requires", "diagnostic")
_KEYWORDS: Final = frozenset(
    "_ alias break case const const_assert continue continuing default diagnostic discard else "  # noqa: SIM905
    "enable false fn for if let loop override requires return struct switch true var while".split()
)
_DESCRIPTIONS: Final = {END: "the end of the text", TEMPLATE_START: "`<`", TEMPLATE_END: "`>`"}


class WgslSyntaxError(ValueError):
    """The text is not WGSL. `line` counts from 1."""

    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause, line)
        self.cause = cause
        self.line = line

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


class NestingError(WgslSyntaxError):
    """An expression is nested so deeply that it must be kept from the compiler, which may crash."""


def parse(source: str) -> s.TranslationUnit:
    """The syntax tree of a module. Raises `WgslSyntaxError` at the first mistake."""
    return _ModuleParser(source).translation_unit()


class _Cursor:
    """A position among the tokens."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.texts, self.starts, self.ends = tokenize(source)
        self.at = 0

    def peek(self) -> str:
        return self.texts[self.at]

    def take(self) -> str:
        self.at += 1
        return self.texts[self.at - 1]

    def accept(self, text: str) -> bool:
        found = self.texts[self.at] == text
        self.at += found
        return found

    def expect(self, text: str) -> None:
        if self.texts[self.at] != text:
            self.expected(_describe(text))
        self.at += 1

    def name(self, role: str = "a name") -> str:
        text = self.texts[self.at]
        if text in _KEYWORDS or not is_word(text):
            self.expected(role)
        self.at += 1
        return text

    def separated(self, item: Callable[[], T], closing: str) -> tuple[T, ...]:
        """Items up to and including `closing`, with commas between them and perhaps after."""
        items = []
        while not self.accept(closing):
            items.append(item())
            self.end_of_item(closing)
        return tuple(items)

    def end_of_item(self, closing: str) -> None:
        if self.texts[self.at] != closing and not self.accept(","):
            self.expected(f"`,` or {_describe(closing)}")

    def span_from(self, first: int) -> s.Span:
        """From the token with that index to the last one taken."""
        return self.starts[first], self.ends[self.at - 1]

    def expected(self, wanted: str) -> NoReturn:
        found = _describe(self.peek())
        if self.peek() == TEMPLATE_START:
            found = "a template list"
        self.fail(f"expected {wanted}, found {found}")

    def fail(self, cause: str, kind: type[WgslSyntaxError] = WgslSyntaxError) -> NoReturn:
        raise kind(cause, self.source.count("\n", 0, self.starts[self.at]) + 1)


def _describe(text: str) -> str:
    return _DESCRIPTIONS.get(text) or (f"`{text}`" if text.isprintable() else ascii(text))


class _ExpressionParser(_Cursor):
    """Precedence climbing. It recurses through `trampoline.run`, and so uses no Python stack."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.callees: dict[str, None] = {}
        """The names that have been called, in order."""

    def expression(self) -> s.Expression:
        return run(self._expression(0, 0))

    def operand(self) -> s.Expression:
        """An expression with no binary operator outside brackets."""
        return run(self._expression(len(_LEVELS), 0))

    def arguments(self, closing: str) -> tuple[s.Expression, ...]:
        return run(self._arguments(closing, 0))

    def template(self) -> tuple[s.Expression, ...]:
        return run(self._template(0)) if self.peek() == TEMPLATE_START else ()

    def type(self) -> s.Identifier:
        first = self.at
        return s.Identifier(self.name("a type"), self.template(), span=self.span_from(first))

    def attributes(self) -> s.Attributes:
        attributes = []
        while self.accept("@"):
            first = self.at - 1
            name = self.take() if is_word(self.peek()) else self.expected("an attribute")
            arguments = self.arguments(")") if self.accept("(") else ()
            attributes.append(s.Attribute(name, arguments, span=self.span_from(first)))
        return tuple(attributes)

    def _expression(self, above: int, depth: int) -> Recursive[s.Expression]:
        """An expression whose binary operators have a precedence `above` that level."""
        if depth > MAX_EXPRESSION_DEPTH:
            self.fail(f"an expression is nested over {MAX_EXPRESSION_DEPTH:,} deep", NestingError)
        texts, first = self.texts, self.at
        text = texts[first]
        node: s.Expression
        if text in _PREFIXES:
            self.at += 1
            operand = yield self._expression(len(_LEVELS), depth + 1)
            node = s.Unary(text, operand, span=self.span_from(first))
        elif text == "(":
            self.at += 1
            node = yield self._expression(0, depth + 1)
            self.expect(")")
        elif text.lstrip(".")[:1] in _DIGITS or text in ("true", "false"):
            self.at += 1
            node = s.Literal(text, span=self.span_from(first))
        else:
            self.name("an expression")
            template = (yield from self._template(depth)) if self.peek() == TEMPLATE_START else ()
            node = s.Identifier(text, template, span=self.span_from(first))
            if self.accept("("):
                self.callees[text] = None
                arguments = yield from self._arguments(")", depth)
                node = s.Call(node, arguments, span=self.span_from(first))
        while (text := texts[self.at]) in ("[", "."):
            self.at += 1
            if text == "[":
                index = yield self._expression(0, depth + 1)
                self.expect("]")
                node = s.Index(node, index, span=self.span_from(first))
            else:
                node = s.Member(node, self.name("a member"), span=self.span_from(first))
        while (level := _PRECEDENCE.get(texts[self.at], 0)) > above:
            operator = self.take()
            right = yield self._expression(level, depth)
            node = s.Binary(node, operator, right, span=self.span_from(first))
        return node

    def _template(self, depth: int) -> Recursive[tuple[s.Expression, ...]]:
        self.expect(TEMPLATE_START)
        if self.peek() == TEMPLATE_END:
            self.expected("a template argument")
        return self._arguments(TEMPLATE_END, depth)

    def _arguments(self, closing: str, depth: int) -> Recursive[tuple[s.Expression, ...]]:
        arguments = []
        while not self.accept(closing):
            arguments.append((yield self._expression(0, depth + 1)))
            self.end_of_item(closing)
        return tuple(arguments)


class _StatementParser(_ExpressionParser):
    _brace_depth = 0

    def compound(self) -> s.Compound:
        first, attributes = self.at, self.attributes()
        inside, statements = self._open_brace(), self._statements()
        self._close_brace()
        return s.Compound(statements, attributes, inside=inside, span=self.span_from(first))

    def variable(self, first: int, attributes: s.Attributes, closing: str | None) -> s.Variable:
        keyword = self.take()
        template = self.template() if keyword == "var" else ()
        name = self.name()
        type = self.type() if self.accept(":") else None
        if keyword in ("let", "const") and self.peek() != "=":
            self.expected("`=`")
        initializer = self.expression() if self.accept("=") else None
        span = self._finish(first, closing)
        return s.Variable(keyword, template, name, type, initializer, attributes, span=span)

    def const_assert(self) -> s.ConstAssert:
        first = self.at
        self.expect("const_assert")
        return s.ConstAssert(self.expression(), span=self._finish(first, ";"))

    def _statements(self) -> tuple[s.Statement, ...]:
        statements = []
        while self.peek() not in ("}", "continuing", END):
            if not self.accept(";"):
                statements.append(self._statement())
        return tuple(statements)

    def _statement(self) -> s.Statement:
        first, attributes = self.at, self.attributes()
        match self.peek():
            case "{":
                self.at = first
                return self.compound()
            case "if":
                return self._if(first, attributes)
            case "switch":
                return self._switch(first, attributes)
            case "loop":
                return self._loop(first, attributes)
            case "for":
                return self._for(first, attributes)
            case "while":
                self.take()
                condition, body = self.expression(), self.compound()
                return s.While(condition, body, attributes, span=self.span_from(first))
            case _ if attributes:
                self.expected("a statement with braces after an attribute")
            case "break" | "continue" | "discard" as keyword:
                self.take()
                if keyword == "break" and self.accept("if"):
                    return s.BreakIf(self.expression(), span=self._finish(first, ";"))
                return s.Jump(keyword, span=self._finish(first, ";"))
            case "return":
                self.take()
                value = None if self.peek() == ";" else self.expression()
                return s.Return(value, span=self._finish(first, ";"))
            case "const_assert":
                return self.const_assert()
        return self._simple(";")

    def _simple(self, closing: str | None) -> s.Statement:
        """A statement of the kinds that the header of a `for` can hold."""
        first, text = self.at, self.peek()
        if text in ("var", "let", "const"):
            return self.variable(first, (), closing)
        if self.accept("_"):
            self.expect("=")
            return s.Assignment(None, "=", self.expression(), span=self._finish(first, closing))
        if text not in ("(", "*", "&") and (text in _KEYWORDS or not is_word(text)):
            self.expected("a statement")
        target = self.operand()
        if isinstance(target, s.Call):
            return s.Call(target.callee, target.arguments, span=self._finish(first, closing))
        if self.peek() in ("++", "--"):
            return s.Increment(target, self.take(), span=self._finish(first, closing))
        if self.peek() not in _ASSIGNMENTS:
            self.expected("an assignment")
        operator, value = self.take(), self.expression()
        return s.Assignment(target, operator, value, span=self._finish(first, closing))

    def _if(self, first: int, attributes: s.Attributes) -> s.If:
        branches, otherwise = [], None
        while self.accept("if"):
            clause = self.at - 1
            condition, body = self.expression(), self.compound()
            branches.append(s.Branch(condition, body, span=self.span_from(clause)))
            if not self.accept("else"):
                break
        else:
            otherwise = self.compound()
        return s.If(tuple(branches), otherwise, attributes, span=self.span_from(first))

    def _switch(self, first: int, attributes: s.Attributes) -> s.Switch:
        self.expect("switch")
        selector, cases = self.expression(), []
        attributes += self.attributes()
        self._open_brace()
        while self.peek() != "}":
            clause, selectors = self.at, self._case_selectors()
            cases.append(s.Case(selectors, self.compound(), span=self.span_from(clause)))
        self._close_brace()
        return s.Switch(selector, tuple(cases), attributes, span=self.span_from(first))

    def _case_selectors(self) -> tuple[s.Expression | None, ...]:
        selectors: list[s.Expression | None] = []
        if self.accept("default"):
            selectors.append(None)
        elif self.accept("case"):
            while not selectors or (self.accept(",") and self.peek() not in (":", "{", "@")):
                selectors.append(None if self.accept("default") else self.expression())
        else:
            self.expected("`case` or `default`")
        self.accept(":")
        return tuple(selectors)

    def _loop(self, first: int, attributes: s.Attributes) -> s.Loop:
        self.expect("loop")
        opening, inner = self.at, self.attributes()
        inside, statements = self._open_brace(), self._statements()
        span = self.span_from(opening)
        continuing = self.compound() if self.accept("continuing") else None
        self._close_brace()
        span = span if continuing else self.span_from(opening)
        body = s.Compound(statements, inner, inside=inside, span=span)
        return s.Loop(body, continuing, attributes, span=self.span_from(first))

    def _for(self, first: int, attributes: s.Attributes) -> s.For:
        self.expect("for")
        self.expect("(")
        initializer = None if self.accept(";") else self._simple(";")
        condition = None if self.peek() == ";" else self.expression()
        self.expect(";")
        update = None if self.peek() == ")" else self._simple(None)
        self.expect(")")
        body = self.compound()
        return s.For(initializer, condition, update, body, attributes, span=self.span_from(first))

    def _open_brace(self) -> int:
        """Returns the offset just after it."""
        if self._brace_depth == MAX_BRACE_DEPTH:
            self.fail(f"braces are nested over {MAX_BRACE_DEPTH} deep")
        self.expect("{")
        self._brace_depth += 1
        return self.ends[self.at - 1]

    def _close_brace(self) -> None:
        self.expect("}")
        self._brace_depth -= 1

    def _finish(self, first: int, closing: str | None) -> s.Span:
        if closing is not None:
            self.expect(closing)
        return self.span_from(first)


class _ModuleParser(_StatementParser):
    def translation_unit(self) -> s.TranslationUnit:
        directives, declarations = [], []
        while self.peek() in _DIRECTIVES:
            directives.append(self._directive())
        while self.peek() != END:
            if not self.accept(";"):
                declarations.append(self._declaration())
        return s.TranslationUnit(
            tuple(directives), tuple(declarations), source=self.source, span=(0, len(self.source))
        )

    def _directive(self) -> s.Directive:
        first, keyword = self.at, self.take()
        if keyword == "diagnostic":
            self.expect("(")
            return s.Directive(keyword, self.arguments(")"), span=self._finish(first, ";"))
        return s.Directive(keyword, self.separated(self.type, ";"), span=self.span_from(first))

    def _declaration(self) -> s.Declaration:
        first, attributes = self.at, self.attributes()
        # Like naga, this ignores attributes where they mean nothing.
        match self.peek():
            case "fn":
                return self._function(first, attributes)
            case "var" | "const" | "override":
                return self.variable(first, attributes, ";")
            case "const_assert":
                return self.const_assert()
            case "struct":
                self.take()
                name = self.name()
                self.expect("{")
                members = self.separated(self._typed_name, "}")
                return s.Struct(name, members, span=self.span_from(first))
            case "alias":
                self.take()
                name = self.name()
                self.expect("=")
                return s.Alias(name, self.type(), span=self._finish(first, ";"))
        self.expected("a declaration")

    def _function(self, first: int, attributes: s.Attributes) -> s.Function:
        self.expect("fn")
        self.callees.clear()
        name, name_span = self.name(), self.span_from(self.at - 1)
        self.expect("(")
        opening, parameters = self.at - 1, self.separated(self._typed_name, ")")
        parameters_span = self.ends[opening], self.starts[self.at - 1]
        result = self._return_type() if self.accept("->") else None
        body = self.compound()
        return s.Function(
            name,
            parameters,
            result,
            body,
            attributes,
            span=self.span_from(first),
            name_span=name_span,
            parameters_span=parameters_span,
            callees=tuple(self.callees),
        )

    def _return_type(self) -> s.ReturnType:
        first, attributes = self.at, self.attributes()
        return s.ReturnType(self.type(), attributes, span=self.span_from(first))

    def _typed_name(self) -> s.TypedName:
        first, attributes, name = self.at, self.attributes(), self.name()
        self.expect(":")
        return s.TypedName(name, self.type(), attributes, span=self.span_from(first))
