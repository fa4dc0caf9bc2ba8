/* The classes of characters that the `tokenizers` library has built in, as parts of regular expressions. */
#pragma once

#define SPACE "\\p{White_Space}"
#define NOT_SPACE "\\P{White_Space}"
#define IN_WORD                                                                                                        \
    "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\p{Join_Control}\\x{cf3}\\x{ece}" /* Two marks that PCRE2 10.42 lacks. */

#define GPT2_WORD                                                                                                      \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE "\\p{L}\\p{N}]+|" SPACE "+(?!" NOT_SPACE ")|" SPACE "+"

#define NMT_CONTROL "[\\x01-\\x08\\x0b\\x0e-\\x1f\\x7f\\x8f\\x9f]"
#define NMT_SPACE "[\\t\\n\\f\\r\\x{1680}\\x{200b}-\\x{200f}\\x{2028}\\x{2029}\\x{2581}\\x{feff}\\x{fffd}]"

#define BERT_CHINESE                                                                                                   \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}\\x{2a700}-\\x{2b81f}"             \
    "\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

/* The library's tables are old: it knows the categories of Unicode 8, and the marks and normal forms of Unicode 9.
 * These ranges have what came later, and no older character that matters. */
#define AFTER_UNICODE_8                                                                                                \
    "\\x{61d}\\x{7fd}\\x{890}-\\x{8e2}\\x{9fd}-\\x{9fe}\\x{a76}\\x{afa}-\\x{aff}\\x{b55}\\x{c04}-\\x{c3c}\\x{c77}"     \
    "\\x{c84}\\x{d00}\\x{d3b}-\\x{d3c}\\x{d81}\\x{eba}\\x{ece}\\x{180f}-\\x{1886}\\x{1abf}-\\x{1ace}"                  \
    "\\x{1b7d}-\\x{1b7e}\\x{1df6}-\\x{1dfb}\\x{2e43}-\\x{2e5d}\\x{a82c}\\x{a8c5}\\x{a8ff}\\x{a9bd}"                    \
    "\\x{10d24}-\\x{10f89}\\x{11070}-\\x{11074}\\x{110c2}-\\x{110cd}\\x{111c9}\\x{111cf}\\x{1123e}-\\x{11241}"         \
    "\\x{1133b}\\x{11438}-\\x{1145e}\\x{11660}-\\x{1166c}\\x{116b9}\\x{1182f}-\\x{11fff}\\x{12ff1}-\\x{13455}"         \
    "\\x{16e97}-\\x{16f4f}\\x{16fe2}-\\x{16fe4}\\x{1cf00}-\\x{1cf46}\\x{1e000}-\\x{1e4ef}\\x{1e944}-\\x{1e95f}"
#define AFTER_UNICODE_9                                                                                                \
    "\\x{7fd}\\x{898}-\\x{8d3}\\x{9fe}\\x{afa}-\\x{aff}\\x{b55}\\x{c04}-\\x{c3c}\\x{cf3}-\\x{d00}"                     \
    "\\x{d3b}-\\x{d3c}\\x{d81}\\x{eba}\\x{ece}\\x{1715}\\x{180f}\\x{1abf}-\\x{1ace}\\x{1cf7}\\x{1df6}-\\x{1dfa}"       \
    "\\x{32ff}\\x{a7f2}-\\x{a7f4}\\x{a82c}\\x{a8ff}\\x{ab69}\\x{10781}-\\x{107ba}\\x{10d24}-\\x{10f85}"                \
    "\\x{11070}-\\x{11074}\\x{110c2}\\x{11145}-\\x{11146}\\x{111c9}\\x{111ce}-\\x{111cf}\\x{11241}\\x{1133b}"          \
    "\\x{1145e}\\x{1182c}-\\x{11a99}\\x{11d31}-\\x{13455}\\x{16f4f}\\x{16f7f}-\\x{16f87}\\x{16fe4}-\\x{16ff1}"         \
    "\\x{1cf00}-\\x{1cf46}\\x{1e030}-\\x{1e4ef}\\x{1f16c}\\x{1fbf0}-\\x{1fbf9}"

#define BERT_CONTROL "[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}](?<![\\t\\n\\r" AFTER_UNICODE_8 "])"
#define BERT_ACCENT "\\p{Mn}(?<![" AFTER_UNICODE_8 "])|\\x{1734}"
#define BERT_PUNCTUATION "\\p{P}(?<![" AFTER_UNICODE_8 "])|[$+<=>^`|~\\x{166d}\\x{111c9}]"
#define ANY_MARK "\\p{M}(?<![" AFTER_UNICODE_9 "])|[\\x{1cf2}\\x{1cf3}]"
#define NEVER_NORMALIZED "[" AFTER_UNICODE_9 "]"
