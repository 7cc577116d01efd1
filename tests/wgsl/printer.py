"""Prints a syntax tree as WGSL, with every operation in parentheses. It never reads the source."""

from hesper_typed.wgsl import syntax as s


def show(node):
    prefix = "".join(f"{show(each)} " for each in getattr(node, "attributes", ()))
    return "" if node is None else prefix + _show(node)


def _listed(nodes, opening="", closing=""):
    return f"{opening}{', '.join(map(show, nodes))}{closing}" if nodes else ""


def _after(prefix, node):
    return f"{prefix}{show(node)}" if node else ""


def _statement(node):
    return f"{show(node)};" if isinstance(node, s.Call) else show(node)


def _show(node):
    match node:
        case s.Literal(text):
            return text
        case s.Identifier(name, template):
            return name + _listed(template, "<", ">")
        case s.Call(callee, arguments):
            return f"{show(callee)}({_listed(arguments)})"
        case s.Index(base, index):
            return f"{show(base)}[{show(index)}]"
        case s.Member(base, name):
            return f"{show(base)}.{name}"
        case s.Unary(operator, operand):
            return f"({operator}{show(operand)})"
        case s.Binary(left, operator, right):
            return f"({show(left)} {operator} {show(right)})"
        case s.Attribute(name, arguments):
            return f"@{name}{_listed(arguments, '(', ')')}"
        case s.Variable(keyword, template, name, type, initializer):
            keyword += _listed(template, "<", ">")
            return f"{keyword} {name}{_after(': ', type)}{_after(' = ', initializer)};"
        case s.Assignment(target, operator, value):
            return f"{show(target) or '_'} {operator} {show(value)};"
        case s.Increment(target, operator):
            return f"{show(target)}{operator};"
        case s.Compound(statements):
            return "\n".join(("{", *map(_statement, statements), "}"))
        case s.Branch(condition, body):
            return f"if {show(condition)} {show(body)}"
        case s.If(branches, otherwise):
            return " else ".join(map(show, branches)) + _after(" else ", otherwise)
        case s.Case(selectors, body):
            return f"case {', '.join(show(each) or 'default' for each in selectors)} {show(body)}"
        case s.Switch(selector, cases):
            return f"switch {show(selector)} {{ {' '.join(map(show, cases))} }}"
        case s.Loop(body, continuing):
            return f"loop {show(body)[:-1]}{_after('continuing ', continuing)}}}"
        case s.For(initializer, condition, update, body):
            header = f"{_statement(initializer) or ';'} {show(condition)}; {show(update)}"
            return f"for ({header.removesuffix(';')}) {show(body)}"
        case s.While(condition, body):
            return f"while {show(condition)} {show(body)}"
        case s.Jump(keyword):
            return f"{keyword};"
        case s.BreakIf(condition):
            return f"break if {show(condition)};"
        case s.Return(value):
            return f"return {show(value)};"
        case s.ConstAssert(condition):
            return f"const_assert {show(condition)};"
        case s.Directive("diagnostic", arguments):
            return f"diagnostic({_listed(arguments)});"
        case s.Directive(keyword, arguments):
            return f"{keyword} {_listed(arguments)};"
        case s.TypedName(name, type):
            return f"{name}: {show(type)}"
        case s.Struct(name, members):
            return f"struct {name} {{ {_listed(members)} }}"
        case s.Alias(name, type):
            return f"alias {name} = {show(type)};"
        case s.ReturnType(type):
            return show(type)
        case s.Function(name, parameters, result, body):
            return f"fn {name}({_listed(parameters)}){_after(' -> ', result)} {show(body)}"
        case s.TranslationUnit(directives, declarations):
            return "\n".join(map(show, (*directives, *declarations)))
    raise TypeError(node)
