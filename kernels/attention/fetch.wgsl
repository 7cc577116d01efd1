            // Fetches run ${d} of each ${NAME} in this step.
#for j in range(KEYS)
#if SHARING == "shuffle"
#let n = d * KEYS + j
#if n % LANES == 0
            let ${NAME}s_${n // LANES} = ${NAME}_run(
                ${NAME}s,
                first + (${n}u + lane) % ${KEYS}u,
                ${FIRST} + (${n}u + lane) / ${KEYS}u,
            );
#end
            let ${NAME}_${j}_${d} = subgroupBroadcast(${NAME}s_${n // LANES}, ${n % LANES}u);
#else
            let ${NAME}_${j}_${d} = ${NAME}_run(${NAME}s, first + ${j}u, ${FIRST} + ${d}u);
#end
#end
