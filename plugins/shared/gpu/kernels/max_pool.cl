/* max_pool2d_with_indices. The operands 3 and 4 have no memory: their offsets are the row and the column at which a
 * window starts. Of equal numbers the first wins, but of several NaNs the last. */

static inline int64_t first_inside(int64_t start, int64_t dilation) {
    return start >= 0 ? start : start + (dilation - 1 - start) / dilation * dilation;
}

KERNEL(max_pool) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), indices = LINE(own, 2), tops = LINE(own, 3), lefts = LINE(own, 4);
    const gpu_window w = plan.with.window;
    FOR_SHARE(i, own) {
        line image = LINE(own, 1);
        image.offset += i * image.step;
        image.step = 1;
        const int64_t top = tops.offset + i * tops.step, left = lefts.offset + i * lefts.step;
        const int64_t first_row = first_inside(top, w.dilation[0]), end_row = min(top + w.span[0], w.image[0]);
        const int64_t first_column = first_inside(left, w.dilation[1]), end_column = min(left + w.span[1], w.image[1]);
        T best = LOWEST;
        int64_t winner = first_row * w.image[1] + first_column;
        for (int64_t row = first_row; row < end_row; row += w.dilation[0]) {
            for (int64_t column = first_column; column < end_column; column += w.dilation[1]) {
                const T x = load(image, row * w.image_strides[0] + column * w.image_strides[1]);
                if (x <= best || (best != best && x == x)) continue;
                best = x;
                winner = row * w.image[1] + column;
            }
        }
        store(out, i, best);
        ELEMENT(int64_t, indices, i) = winner;
    }
}
