    // Passes each register, as `run` with its number `n`, to one copy of the fused epilogue. They
    // are picked by selects: an indexed array would leave a GPU's registers, and takes Mesa 22 ten
    // times as long to compile.
    #let SIZE = next(size for size in (8, 4, 2, 1) if len(REGISTERS) % size == 0)
    for (var first = 0u; first < ${len(REGISTERS)}u; first += ${SIZE}u) {
        #for j in range(SIZE)
        var held_${j} = ${REGISTERS[j]};
        #for later in range(SIZE, len(REGISTERS), SIZE)
        held_${j} = select(held_${j}, ${REGISTERS[later + j]}, first == ${later}u);
        #end
        #end
        for (var j = 0u; j < ${SIZE}u; j++) {
            var run = held_0;
            #for j in range(1, SIZE)
            run = select(run, held_${j}, j == ${j}u);
            #end
            let n = first + j;
            ${STATEMENT}
        }
    }
