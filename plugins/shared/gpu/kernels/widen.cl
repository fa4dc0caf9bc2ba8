/* Turns codes into the rows of a matrix: all of them, or those that the indices name. A position is a chunk. */

KERNEL(widen) {
    const share own = find_share(&plan);
    const int64_t depth = plan.with.matrices.depth, chunks_a_row = (depth + GPU_CHUNK - 1) / GPU_CHUNK;
    const matrix out = MATRIX(own, 0, plan.with.matrices.rows, depth), indices = MATRIX(own, 3, 1, out.rows);
    const line codes = LINE(own, 1), scales = LINE(own, 2);
    const gpu_axis table = {0, plan.with.matrices.n_choices, 0};
    FOR_SHARE(i, own) {
        const int64_t row = i / chunks_a_row, column = i % chunks_a_row * GPU_CHUNK;
        const int64_t source = is_given(indices.first_row) ? ELEMENT(int64_t, indices.first_row, row) : row;
        const chunk c = read_codes(codes, scales, depth, check_index(fault, table, source) ? source : 0, column);
        UNROLLED for (int j = 0; j < GPU_CHUNK; j++) {
            if (column + j < depth) store(row_of(out, row), column + j, c.at[j]);
        }
    }
}
