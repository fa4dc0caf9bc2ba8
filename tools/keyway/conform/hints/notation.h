/* How to write what a schema does not say: which sizes and values an operator's arguments can take. A hint need only
 * make a valid call likely, as the calls that the CPU refuses are dropped; but nothing checks a primitive's.
 *
 * A row names operators, with shell patterns, and serves their in-place and out= forms too. The first hint that suits
 * an argument's name and type counts. With none, the first tensor has the sizes SHAPE, the others BROADCAST, and the
 * rest is drawn by its type. */
#pragma once

#include "../hints.h"

#include <keyway/primitives.h>
#include <keyway/private/op_lists.h>
#include <math.h>

/* An array and its length, which may be 0. */
#define ITEMS(type, first, ...)                                                                                        \
    { (const type[]){first, __VA_ARGS__} + 1, KW_COUNT(((const type[]){first, __VA_ARGS__})) - 1 }
#define NUMBERS(...) ITEMS(int64_t, 0, __VA_ARGS__)

#define HINTS(...) ITEMS(hint, {NULL}, __VA_ARGS__)

/* An argument and its choices. Those of one row take the choice at the same position. */
#define ARG(name, ...)                                                                                                 \
    { #name, ITEMS(choice, NONE, __VA_ARGS__) }
#define LIST_ARG(name, ...)                                                                                            \
    { #name, ITEMS(choice, NONE, __VA_ARGS__), .is_for_lists = true }

/* Wherever a choice has numbers, a size_name stands for its own. */
#define NONE                                                                                                           \
    { CHOICE_NONE }
#define TENSOR(...)                                                                                                    \
    { CHOICE_TENSOR, NUMBERS(__VA_ARGS__) }
#define FILLED(how, ...)                                                                                               \
    { CHOICE_TENSOR, NUMBERS(__VA_ARGS__), .filling = (how) }
#define INDICES(below, ...)                                                                                            \
    { CHOICE_TENSOR, NUMBERS(__VA_ARGS__), .filling = INDICES_BELOW, .bound = (below) }
#define INTS(...)                                                                                                      \
    { CHOICE_INTS, NUMBERS(__VA_ARGS__) }
#define ONE_OF(...)                                                                                                    \
    { CHOICE_ONE_OF, NUMBERS(__VA_ARGS__) }
#define FLOAT(x)                                                                                                       \
    { CHOICE_FLOAT, .real = (x) }
#define TEXT(x)                                                                                                        \
    { CHOICE_TEXT, .text = (x) }
#define ANY_NUMBER                                                                                                     \
    { CHOICE_ANY_NUMBER }
#define OWN_DTYPE                                                                                                      \
    { CHOICE_OWN_DTYPE }
#define LIST(...)                                                                                                      \
    { CHOICE_LIST, .items = ITEMS(choice, NONE, __VA_ARGS__) }

/* A result of an operator, for the arguments of the same names. The first gives only its dtype and sizes. NULL is the
 * functional or the forward operator. */
#define RESULT_OF(op, position)                                                                                        \
    { CHOICE_RESULT, .text = (op), .bound = (position) }
