// One pass of a stable merge sort of each row. One invocation moves one element to its rank,
// which it finds by counting or by binary search, so nothing waits at a barrier.
// The FIRST pass sorts runs of `p.run` values of `x`. Each later one merges pairs of sorted runs
// of `p.run` keys, with the positions that they came from. The LAST stores only positions.

#if FIRST
fn key_at(row: u32, column: u32) -> u32 {
    return key_of(load_x(p.offset + row * p.row_stride + column * p.column_stride)) ^ p.flip;
}
#else
fn key_at(row: u32, column: u32) -> u32 {
    return load_keys(row * p.length + column);
}
#end

fn run(task: u32) {
    let row = task / p.length;
    let column = task % p.length;
    let key = key_at(row, column);
    let start = column - column % p.run;
#if FIRST
    let position = i32(column);
    var place = start;
    for (var other = start; other < min(start + p.run, p.length); other++) {
        let rival = key_at(row, other);
        place += u32(rival < key || (rival == key && other < column));
    }
#else
    let position = load_positions(task);
    let is_left = column / p.run % 2u == 0u;
    let rivals = select(start - p.run, min(start + p.run, p.length), is_left);
    var low = rivals;
    var high = min(rivals + p.run, p.length);
    while low < high {
        let middle = low + (high - low) / 2u;
        let rival = key_at(row, middle);
        if rival < key || (rival == key && !is_left) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let place = select(column - p.run, column, is_left) + low - rivals;
#end
#if LAST
    store(row * p.length + place, position);
#else
    store_merged_keys(row * p.length + place, key);
    store_merged_positions(row * p.length + place, position);
#end
}

#include invocation
