"""Recurrent layers. The batch comes first, except in the states, as in PyTorch."""

from typing import ClassVar, Literal, TypeAlias

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.nn._activations import sigmoid
from hesper_typed.nn._common import initial_bound
from hesper_typed.nn._dropout import Dropout
from hesper_typed.nn._linear import linear
from hesper_typed.tensor import Tensor

Hidden = Float[Tensor, "{self._layers} b hidden_size"]
States: TypeAlias = tuple[Tensor, ...]


class _Recurrent(Module):
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        *,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        if not batch_first:
            raise ValueError(f"{type(self).__name__} always takes the batch first")
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__} needs at least one layer, got {num_layers}")
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self._directions = ("", "_reverse") if bidirectional else ("",)
        self._layers = num_layers * len(self._directions)
        self._dropout = Dropout(dropout)
        rows, bound = self._gates * hidden_size, initial_bound(hidden_size)
        for layer in range(num_layers):
            width = len(self._directions) * hidden_size if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, width),
                "weight_hh": (rows, hidden_size),
            }
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for direction in self._directions:
                for name, shape in shapes.items():
                    initial = ht.random.uniform(shape, low=-bound, high=bound)
                    setattr(self, f"{name}_l{layer}{direction}", initial)

    def _step(self, from_input: Tensor, from_hidden: Tensor, states: States) -> States:
        """The states after one time step. The first is also the step's output."""
        raise NotImplementedError

    def _zeros(self, x: Tensor) -> Tensor:
        return ht.zeros((self._layers, len(x), self.hidden_size), dtype=x.dtype)

    def _run(self, x: Tensor, initial: States) -> tuple[Tensor, States]:
        finals: list[States] = []
        for layer in range(self.num_layers):
            x = self._dropout(x) if layer else x
            outputs = []
            for direction in self._directions:
                states = tuple(state[len(finals)] for state in initial)
                output, states = self._scan(x, states, f"l{layer}{direction}", bool(direction))
                outputs.append(output)
                finals.append(states)
            x = ht.concat(outputs, axis=-1)
        return x, tuple(ht.stack(kind) for kind in zip(*finals, strict=True))

    def _scan(
        self, x: Tensor, states: States, suffix: str, backwards: bool
    ) -> tuple[Tensor, States]:
        def project(value: Tensor, source: str) -> Tensor:
            weight = getattr(self, f"weight_{source}_{suffix}")
            return linear(value, weight, getattr(self, f"bias_{source}_{suffix}", None))

        b, t, _ = x.shape
        if t == 0:
            return ht.zeros((b, 0, self.hidden_size), dtype=x.dtype), states
        from_inputs = project(x, "ih")
        outputs = []
        for step in reversed(range(t)) if backwards else range(t):
            states = self._step(from_inputs[:, step], project(states[0], "hh"), states)
            outputs.append(states[0])
        return ht.stack(outputs[::-1] if backwards else outputs, axis=1), states


class LSTM(_Recurrent):
    """A long short-term memory network over sequences `b t input_size`.

    The weights have PyTorch's names, such as `weight_ih_l0`, and its order of gates.

    Args:
        input_size: The number of features of each step of the input.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        bias: Whether the gates add learned biases.
        batch_first: Must be true: the input is always `b t input_size`. PyTorch's default is false.
        dropout: The probability of dropout between layers, while training.
        bidirectional: Whether each layer also runs backwards. The output is then twice as wide, and
            there are twice as many states.

    Example:
        >>> output, (h, c) = nn.LSTM(3, 4, bidirectional=True)(ht.ones((1, 5, 3)))
        >>> output.shape, h.shape
        ((1, 5, 8), (2, 1, 4))
    """

    _gates = 4

    def __call__(
        self, x: Float[Tensor, "b t input_size"], state: tuple[Hidden, Hidden] | None = None
    ) -> tuple[Float[Tensor, "b t _"], tuple[Hidden, Hidden]]:
        """Runs over a batch of sequences.

        Args:
            x: The input, `b t input_size`.
            state: The initial hidden and cell states `(h, c)`, zeros by default. Each is
                `num_layers*directions b hidden_size`.

        Returns:
            The last layer's output at every step, `b t directions*hidden_size`, and the final
            states.

        Example:
            >>> lstm = nn.LSTM(3, 4)
            >>> _, state = lstm(ht.ones((1, 5, 3)))
            >>> lstm(ht.ones((1, 2, 3)), state)[0].shape  # Continues the same sequence.
            (1, 2, 4)
        """
        output, (h, c) = self._run(x, (self._zeros(x),) * 2 if state is None else state)
        return output, (h, c)

    def _step(self, from_input: Tensor, from_hidden: Tensor, states: States) -> States:
        input_gate, forget_gate, candidate, output_gate = ht.split(
            from_input + from_hidden, 4, axis=-1
        )
        cell = sigmoid(forget_gate) * states[1] + sigmoid(input_gate) * ht.tanh(candidate)
        return sigmoid(output_gate) * ht.tanh(cell), cell


class GRU(_Recurrent):
    """A gated recurrent unit network over sequences `b t input_size`.

    The weights have PyTorch's names, such as `weight_ih_l0`, and its order of gates.

    Args:
        input_size: The number of features of each step of the input.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        bias: Whether the gates add learned biases.
        batch_first: Must be true: the input is always `b t input_size`. PyTorch's default is false.
        dropout: The probability of dropout between layers, while training.
        bidirectional: Whether each layer also runs backwards. The output is then twice as wide, and
            there are twice as many states.

    Example:
        >>> output, h = nn.GRU(3, 4, num_layers=2)(ht.ones((1, 5, 3)))
        >>> output.shape, h.shape
        ((1, 5, 4), (2, 1, 4))
    """

    _gates = 3

    def __call__(
        self, x: Float[Tensor, "b t input_size"], state: Hidden | None = None
    ) -> tuple[Float[Tensor, "b t _"], Hidden]:
        """Runs over a batch of sequences.

        Args:
            x: The input, `b t input_size`.
            state: The initial hidden state, `num_layers*directions b hidden_size`, zeros by
                default.

        Returns:
            The last layer's output at every step, `b t directions*hidden_size`, and the final
            state.

        Example:
            >>> gru = nn.GRU(3, 4)
            >>> _, state = gru(ht.ones((1, 5, 3)))
            >>> gru(ht.ones((1, 2, 3)), state)[0].shape  # Continues the same sequence.
            (1, 2, 4)
        """
        output, (h,) = self._run(x, (self._zeros(x) if state is None else state,))
        return output, h

    def _step(self, from_input: Tensor, from_hidden: Tensor, states: States) -> States:
        input_reset, input_update, input_new = ht.split(from_input, 3, axis=-1)
        hidden_reset, hidden_update, hidden_new = ht.split(from_hidden, 3, axis=-1)
        candidate = ht.tanh(input_new + sigmoid(input_reset + hidden_reset) * hidden_new)
        return (candidate + sigmoid(input_update + hidden_update) * (states[0] - candidate),)
