/* The classes of characters that the `tokenizers` library has built in, as parts of regular expressions. */
#pragma once

#define SPACE "\\p{White_Space}"
#define NOT_SPACE "\\P{White_Space}"
#define IN_WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\p{Join_Control}"

#define GPT2_WORD                                                                                                      \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE "\\p{L}\\p{N}]+|" SPACE "+(?!" NOT_SPACE ")|" SPACE "+"

#define NMT_CONTROL "[\\x01-\\x08\\x0b\\x0e-\\x1f\\x7f\\x8f\\x9f]"
#define NMT_SPACE "[\\t\\n\\f\\r\\x{1680}\\x{200b}-\\x{200f}\\x{2028}\\x{2029}\\x{2581}\\x{feff}\\x{fffd}]"

#define BERT_CHINESE                                                                                                   \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}\\x{2a700}-\\x{2b81f}"             \
    "\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

#define BERT_CONTROL "[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}](?<![\\t\\n\\r])"
#define BERT_ACCENT "\\p{Mn}"
#define BERT_PUNCTUATION "[\\p{P}$+<=>^`|~]"
