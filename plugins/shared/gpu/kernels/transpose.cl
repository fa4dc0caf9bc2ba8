/* A copy whose input is dense down the columns, and whose result is along the rows. A tile goes through local memory,
 * so that neighbouring work-items both read and write neighbouring elements. */

enum { SIDE = GPU_TRANSPOSED_TILE };

KERNEL(transpose) {
    SHARED uint64_t tile[SIDE * (SIDE + 1)];
    const share own = find_share(&plan);
    const int64_t rows = plan.with.matrices.rows, columns = plan.with.matrices.columns;
    const matrix out = MATRIX(own, 0, rows, columns), input = MATRIX(own, 1, rows, columns);
    int64_t row, column;
    find_tile(own, SIDE, columns, &row, &column);
    FOR_RECTANGLE(j, SIDE, i, SIDE) {
        if (is_inside(input, row + i, column + j))
            tile[j * (SIDE + 1) + i] = load_raw(row_of(input, row + i), column + j).low;
    }
    BARRIER();
    FOR_RECTANGLE(i, SIDE, j, SIDE) {
        if (!is_inside(out, row + i, column + j)) continue;
        const raw element = {tile[j * (SIDE + 1) + i], 0};
        store_raw(row_of(out, row + i), column + j, element);
    }
}
