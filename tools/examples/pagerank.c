/* PageRank of a graph in a Matrix Market file, whose entry (i, j) is a link from i to j. Prints the top ten. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <keyway/keyway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double damping = 0.85;

typedef struct reader {
    FILE *file;
    char *text;
    size_t capacity;
    int line;
} reader;

/* The numbers on the next line that is neither blank nor a comment, up to three; -1 at the end of the file. */
static int read_numbers(reader *r, double numbers[3]) {
    char *at;
    do {
        r->line++;
        if (getline(&r->text, &r->capacity, r->file) < 0) return -1;
        at = r->text + strspn(r->text, " \t\r\n");
    } while (*at == '%' || *at == '\0');
    for (int n = 0; n < 3; n++) {
        char *end;
        double number = strtod(at, &end);
        if (end == at) return n;
        numbers[n] = number;
        at = end;
    }
    return 3;
}

static bool is_whole_within(double x, double least, double most) {
    return x >= least && x <= most && x == (double)(int64_t)x;
}

/* The transpose of the file's matrix: row j holds the links that lead to j. */
static kw_tensor *read_links(kw_scope *s, reader *r) {
    double head[3];
    r->line = 1;
    bool is_coordinate = getline(&r->text, &r->capacity, r->file) > 0 && strcasestr(r->text, "coordinate");
    bool is_symmetric = is_coordinate && strcasestr(r->text, "symmetric");
    if (!KW_CHECK(s, is_coordinate, "expected \"%%%%MatrixMarket matrix coordinate ...\"") ||
        !KW_CHECK(s,
                  read_numbers(r, head) == 3 && head[0] == head[1] && is_whole_within(head[0], 1, 1e9) &&
                      is_whole_within(head[2], 0, 1e12),
                  "expected the sizes of a square matrix, and its number of entries")) {
        return kw_placeholder();
    }
    int64_t n = (int64_t)head[0], count = 0;
    int64_t(*pairs)[2] = kw_alloc(s, (size_t)head[2] * (1 + is_symmetric), sizeof *pairs);
    double *weights = kw_alloc(s, (size_t)head[2] * (1 + is_symmetric), sizeof *weights);
    for (int64_t i = 0; i < (int64_t)head[2]; i++) {
        double entry[3] = {0, 0, 1};
        if (!KW_CHECK(s,
                      read_numbers(r, entry) >= 2 && is_whole_within(entry[0], 1, head[0]) &&
                          is_whole_within(entry[1], 1, head[0]) && entry[2] >= 0,
                      "expected two nodes from 1 to %" PRId64 ", and perhaps a weight that is not negative", n)) {
            break;
        }
        for (int mirrored = 0; mirrored <= (is_symmetric && entry[0] != entry[1]); mirrored++, count++) {
            pairs[count][!mirrored] = (int64_t)entry[0] - 1;
            pairs[count][mirrored] = (int64_t)entry[1] - 1;
            weights[count] = entry[2];
        }
    }
    kw_tensor *indices = kw_t(s, kw_tensor_from(s, pairs, KW_INT64, KW_INTS(count, 2)));
    return kw_sparse_coo_tensor(s, indices, kw_tensor_from(s, weights, KW_FLOAT64, KW_INTS(count)), KW_INTS(n, n));
}

/* r = d L (r / out), plus an even share of whatever that loses to damping and to nodes with no links. */
static kw_tensor *pagerank(kw_scope *s, kw_tensor *links) {
    double n = (double)links->sizes[0];
    kw_tensor *out = kw_to_dense(s, kw_sum_dim_intlist(s, links, KW_INTS(0)));
    out = kw_masked_fill(s, out, kw_eq_scalar(s, out, kw_int(0)), kw_int(1));
    links = kw_to_sparse_csr(s, links);
    kw_tensor *rank = kw_full_like(s, out, kw_float(1 / n));
    kw_scope step = kw_scope_within(s);
    for (double change = 1; change > 1e-10 && kw_ok(&step);) {
        kw_tensor *next = kw_mul_scalar(&step, kw_mv(&step, links, kw_div(&step, rank, out)), kw_float(damping));
        double lost = 1 - kw_as_float(kw_item(&step, kw_sum(&step, next)));
        kw_add__scalar(&step, next, kw_float(lost / n));
        change = kw_as_float(kw_item(&step, kw_sum(&step, kw_abs(&step, kw_sub(&step, next, rank)))));
        rank = next;
        kw_scope_reset_keeping(&step, KW_TENSORS(rank));
    }
    kw_scope_close_keeping(&step, KW_TENSORS(rank));
    return rank;
}

static void rank_file(kw_scope *s, const char *path) {
    reader r = {.file = fopen(path, "r")};
    if (!r.file) return kw_fail(s, KW_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    kw_tensor *links = read_links(s, &r);
    kw_error_context(s, "%s:%d", path, r.line);
    free(r.text);
    fclose(r.file);
    kw_tuple top = kw_topk(s, pagerank(s, links), links->sizes[0] < 10 ? links->sizes[0] : 10);
    for (int64_t i = 0; i < top.at[0]->numel && kw_ok(s); i++) {
        int64_t node = kw_item(s, kw_select(s, top.at[1], 0, i)).i + 1;
        printf("%" PRId64 "\t%f\n", node, kw_as_float(kw_item(s, kw_select(s, top.at[0], 0, i))));
    }
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    if (KW_CHECK(s, argc == 2, "usage: pagerank GRAPH.mtx")) rank_file(s, argv[1]);
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}
