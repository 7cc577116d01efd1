import hesper_typed as ht


def mixed(trace_bytes: ht.Bytes, flops: ht.Flops) -> None:
    print(trace_bytes + flops)  # error: Unsupported operand types [operator]
    print(trace_bytes < flops)  # error: Unsupported operand types [operator]


def size(elements: ht.Elements) -> ht.Bytes:
    return elements * ht.FlopsPerElement(2)  # error: Incompatible return value type [return-value]
