/* out = a b, plus an addend if there is one. A group makes one tile. */

KERNEL(matmul) {
    SHARED T staged_a[DEPTH * PITCH];
    SHARED T staged_b[DEPTH * PITCH];
    const share own = find_share(&plan);
    const int64_t rows = plan.with.matrices.rows, columns = plan.with.matrices.columns;
    const matrix out = MATRIX(own, 0, rows, columns), addend = MATRIX(own, 3, rows, columns);
    const matrix a = MATRIX(own, 1, rows, plan.with.matrices.depth);
    const matrix b = MATRIX(own, 2, plan.with.matrices.depth, columns);
    int64_t first_row, first_column;
    find_tile(own, GPU_TILE, columns, &first_row, &first_column);

    block totals[OWN_BLOCKS];
    multiply_tile(totals, a, b, first_row, first_column, staged_a, staged_b);
    FOR_OWN(n, i, j) {
        int64_t row = first_row + BLOCK_ROW(n) + i, column = first_column + BLOCK_COLUMN(n) + j;
        if (!is_inside(out, row, column)) continue;
        T total = totals[n].at[i][j];
        if (is_given(addend.first_row)) total = c_add(total, load(row_of(addend, row), column));
        store(row_of(out, row), column, total);
    }
}
