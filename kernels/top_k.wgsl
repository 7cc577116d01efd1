// One round of a top-k tournament over chunks of `p.chunk` values. The least key is the best, and
// of equal keys the first, as in a stable sort.

fn key_at(row: u32, column: u32) -> u32 {
    return key_of(load_x(p.offset + row * p.row_stride + column * p.column_stride)) ^ p.flip;
}

#if not RANKS
// One invocation finds a chunk's best key.
fn run(task: u32) {
    let row = task / p.chunks;
    let start = task % p.chunks * p.chunk;
    var best = 0xffffffffu;
    for (var column = start; column < min(start + p.chunk, p.length); column++) {
        best = min(best, key_at(row, column));
    }
    store(task, best);
}
#else
// The chunk in this place among a row's best `p.k`.
fn chosen(row: u32, place: u32) -> u32 {
    return u32(load_chosen(row * p.chosen_stride + place));
}

// Whether all of a chunk comes after a value with this key in chunk `own`.
fn is_beaten(row: u32, chunk: u32, key: u32, own: u32) -> bool {
    let best = load_best(row * p.chunks + chunk);
    return best > key || (best == key && chunk > own);
}

// One invocation counts what comes before one value of a chosen chunk, and stores it at that rank.
fn run(task: u32) {
    let row = task / p.chunk / p.k;
    let own = chosen(row, task / p.chunk % p.k);
    let column = own * p.chunk + task % p.chunk;
    if column >= p.length {
        return;
    }
    let key = key_at(row, column);
    // Most values come after the best of every chosen chunk, and so after `p.k` others.
    let last = chosen(row, p.k - 1u);
    if last != own && !is_beaten(row, last, key, own) {
        return;
    }
    var rank = 0u;
    for (var place = 0u; place < p.k && rank < p.k; place++) {
        let chunk = chosen(row, place);
        if is_beaten(row, chunk, key, own) {
            break;
        }
        for (var other = chunk * p.chunk; other < min((chunk + 1u) * p.chunk, p.length); other++) {
            let rival = key_at(row, other);
            rank += u32(rival < key || (rival == key && other < column));
        }
    }
    if rank < p.k {
        store(row * p.k + rank, i32(column));
    }
}
#end

#include invocation
