/* prim::iota, and prim::random if CODE is set. The numbers are then the seed and the offset. */

/* Half a block of Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The upper half of its counter is 0. */
static inline uint64_t philox(uint64_t key, uint64_t counter, bool second_half) {
    uint32_t x[4] = {(uint32_t)counter, (uint32_t)(counter >> 32), 0, 0};
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t left = (uint64_t)0xD2511F53 * x[0], right = (uint64_t)0xCD9E8D57 * x[2];
        x[0] = (uint32_t)(right >> 32) ^ x[1] ^ ((uint32_t)key + round * 0x9E3779B9);
        x[1] = (uint32_t)right;
        x[2] = (uint32_t)(left >> 32) ^ x[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85);
        x[3] = (uint32_t)left;
    }
    return second_half ? (uint64_t)x[3] << 32 | x[2] : (uint64_t)x[1] << 32 | x[0];
}

KERNEL(sequence) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0);
    const uint64_t seed = plan.numbers[0][0], offset = plan.numbers[1][0];
    FOR_SHARE(i, own) ELEMENT(uint64_t, out, i) = CODE ? philox(seed, offset + i / 2, i % 2) : i;
}
