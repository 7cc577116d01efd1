"""Random functions give the same answers as shaders and as Python."""

import random
import runpy

import numpy as np
import pytest
from jaxtyping import Int32

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed import shader as sh

FUNCTIONS = 8


class Writer:
    def __init__(self, seed):
        self.choice = random.Random(seed).choice
        self.loops = 0

    def place(self):
        return self.choice(["a", "b", "c", "items[0]", "items[1]"])

    def value(self, depth=2):
        if not depth:
            return self.place()
        left, right = self.value(depth - 1), self.value(depth - 1)
        return self.choice(
            [
                f"({left} {self.choice('+-^&')} {right})",
                f"({left} * {self.choice([-3, 2, 5])} % 97)",
                f"({left} // {self.choice([-4, 3])})",
                f"({left} if {self.condition(depth - 1)} else {right})",
            ]
        )

    def condition(self, depth=1):
        x, y, z = (self.value(depth) for _ in range(3))
        return self.choice(
            [
                f"{x} < {y}",
                f"{x} <= {y} < {z}",
                f"not {x} % 2 == 0",
                f"{x} > 3 and {y} < 9 or {z} == 1",
            ]
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(3) for line in self.statement(depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        kinds = ["assign", "augment", "swap", "leave"] + ["if", "for", "while", "unroll"] * (
            depth > 0
        )
        self.loops += 1
        k = f"k{self.loops}"
        match self.choice(kinds):
            case "assign":
                return [f"{k} = {self.value()}", f"{self.place()} = {k} % 1000"]
            case "augment":
                return [f"{self.place()} {self.choice('+-^')}= {self.value()} % 50"]
            case "swap":
                return [f"{self.place()}, {self.place()} = {self.place()}, {self.place()} + 1"]
            case "leave":
                jump = self.choice(["break", "continue"]) if in_loop else "return a - b"
                return [f"if {self.condition()} and c % 3 == 0:", f"    {jump}"]
            case "if":
                then, otherwise = (self.block(depth - 1, in_loop) for _ in range(2))
                return [f"if {self.condition()}:", *then, "else:", *otherwise]
            case "for":
                header = f"for {k} in loop(-1, {self.place()} % 4):"
                return [header, f"    b += {k}", *self.block(depth - 1, True)]
            case "while":
                header = [f"{k} = {self.place()} % 4", f"while {k} > 0:", f"    {k} -= 1"]
                return header + self.block(depth - 1, True)
        return [f"for {k} in (a, b):", *self.block(depth - 1, False), f"    c += {k}"]

    def function(self, number):
        return [
            f"def f{number}(a: i32, b: i32) -> i32:",
            "    c, items = a - b, [a + 1, b * 2]",
            *self.block(2, False),
            "    return a + 3 * b + 5 * c + 7 * items[0] + 11 * items[1]",
        ]


@pytest.mark.parametrize("seed", [0, 1])
def test_shaders_agree_with_python(seed, tmp_path):
    writer, path = Writer(seed), tmp_path / "functions.py"
    path.write_text("\n".join(line for n in range(FUNCTIONS) for line in writer.function(n)))
    in_python = runpy.run_path(path, {"i32": int, "loop": range})
    on_device = runpy.run_path(path, {"i32": sh.i32, "loop": sh.range})
    functions = [sh.function(on_device[f"f{n}"]) for n in range(FUNCTIONS)]

    @sh.compute(workgroup=64)
    def shader(out: sh.Output[sh.i32]):
        i = sh.i32(sh.global_id().x)
        for n, function in enumerate(functions):
            out[n, i] = function(i - 20, i * 7 % 13)

    @ht.kernel
    def results(count: int) -> Int32[Tensor, "count 64"]:
        return ht.launch(shader, threads=64)

    expected = [
        [in_python[f"f{n}"](i - 20, i * 7 % 13) for i in range(64)] for n in range(FUNCTIONS)
    ]
    np.testing.assert_array_equal(results(FUNCTIONS), expected)
