/* out = formula(input weight' + bias, other), for an input of a few rows, where the time is that of reading the weight.
 * A group makes a panel of columns, and its work-items take turns along the depth. CODE has the count of rows, rounded
 * up. With GPU_CHOOSES, `other` says which of several weights a lane takes. */

enum { SLICES = (GROUP + GPU_PANEL - 1) / GPU_PANEL, SHARES = SLICES * GPU_PANEL };

#define FOR_ROWS(i) UNROLLED for (int i = 0; i < GPU_FEW_ROWS; i++) if (i < (CODE & GPU_ROWS_MASK))

KERNEL(few_rows) {
    SHARED T parts[GPU_FEW_ROWS * SHARES];
    const share own = find_share(&plan);
    const int64_t rows = plan.with.matrices.rows, columns = plan.with.matrices.columns;
    const int64_t depth = plan.with.matrices.depth;
    const matrix out = MATRIX(own, 0, rows, columns), input = MATRIX(own, 1, rows, depth);
    const matrix bias = MATRIX(own, 3, rows, columns), other = MATRIX(own, 5, rows, columns);
    const line scales = LINE(own, 4);
    matrix weight = MATRIX(own, 2, columns, depth);

    const gpu_axis experts = {0, plan.with.matrices.n_choices, plan.with.matrices.expert_stride};
    const int64_t n_choices = experts.size + ((CODE & GPU_MAY_ABSTAIN) != 0);
    int64_t choice = CODE & GPU_CHOOSES ? ELEMENT(int64_t, other.first_row, 0) : 0;
    if (choice < 0 && choice >= -n_choices) choice += n_choices;
    const bool abstains = choice == experts.size && choice < n_choices;
    const bool has_weight = !abstains && check_index(fault, experts, choice);
    if (!(CODE & GPU_HAS_CODES)) weight.first_row.offset += choice * experts.stride;

    for (int at = LOCAL_ID; at < SHARES; at += GROUP) {
        const int64_t column = min(own.piece * GPU_PANEL + at % GPU_PANEL, columns - 1);
        T totals[GPU_FEW_ROWS];
        FOR_ROWS(i) totals[i] = 0;
        for (int64_t k = at / GPU_PANEL * GPU_CHUNK; has_weight && k < depth; k += SLICES * GPU_CHUNK) {
            const chunk w = CODE & GPU_HAS_CODES
                                ? read_codes(weight.first_row, scales, depth, choice * columns + column, k)
                                : read_floats(weight, column, k);
            FOR_ROWS(i) {
                const chunk x = read_floats(input, min((int64_t)i, rows - 1), k);
                T sum = 0;
                UNROLLED for (int j = 0; j < GPU_CHUNK; j++) sum = multiply_add(x.at[j], w.at[j], sum);
                totals[i] += sum;
            }
        }
        FOR_ROWS(i) parts[i * SHARES + at] = totals[i];
    }
    BARRIER();
    for (int at = LOCAL_ID; at < rows * GPU_PANEL; at += GROUP) {
        const int64_t row = at / GPU_PANEL, column = own.piece * GPU_PANEL + at % GPU_PANEL;
        if (column >= columns) continue;
        T total = is_given(bias.first_row) ? load(row_of(bias, row), column) : 0;
        for (int slice = 0; slice < SLICES; slice++) total += parts[row * SHARES + slice * GPU_PANEL + at % GPU_PANEL];
        const T second = is_given(other.first_row) ? load(row_of(other, row), column) : 0;
        store(row_of(out, row), column, apply_formula(narrowed(total, input.first_row.dtype), second, 0, 0, 0));
    }
}
