struct Divisor {
    Index value, multiplier, shift;
};

// Divides `rest`, whose top bit is clear, and returns the remainder.
__device__ inline Index peel(Index& rest, const Divisor divisor) {
    const Index high = sizeof(Index) == 4 ? __umulhi(rest, divisor.multiplier)
                                          : __umul64hi(rest, divisor.multiplier);
    const Index dividend = rest;
    rest = (high + rest) >> divisor.shift;
    return dividend - rest * divisor.value;
}

// Neighbouring elements that move in one access of at most 16 bytes.
template <class T, int N> union alignas(sizeof(T) * N < 4 ? 4 : sizeof(T) * N) Pack {
    T at[N];
    u32 words[(sizeof(T) * N + 3) / 4];
    u16 half_word;
};

template <int N, class T> __device__ inline bool holds_pack(const T* address) {
    return (size_t)address % (sizeof(T) * N) == 0;
}

// Inline PTX, because the compiler may split a wide access that shares code with a narrow one.
template <class T, int N> __device__ inline void load_pack(Pack<T, N>& pack, const T* from) {
    u32* const words = pack.words;
    if constexpr (sizeof(T) * N == 16) {
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(from) : "memory");
    } else if constexpr (sizeof(T) * N == 8) {
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1]) : "l"(from) : "memory");
    } else if constexpr (sizeof(T) * N == 4) {
        words[0] = *(const u32*)from;
    } else {
        pack.half_word = *(const u16*)from;
    }
}

template <class T, int N> __device__ inline void store_pack(const Pack<T, N>& pack, T* to) {
    const u32* const words = pack.words;
    if constexpr (sizeof(T) * N == 16) {
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                     :: "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
    } else if constexpr (sizeof(T) * N == 8) {
        asm volatile("st.global.v2.u32 [%0], {%1, %2};"
                     :: "l"(to), "r"(words[0]), "r"(words[1]) : "memory");
    } else if constexpr (sizeof(T) * N == 4) {
        *(u32*)to = words[0];
    } else {
        *(u16*)to = pack.half_word;
    }
}

// Lanes from `count` on are zero.
template <class T, int N>
__device__ inline void load_lanes(Pack<T, N>& pack, const T* from, Index stride, int count) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        pack.at[lane] = lane < count ? from[(Offset)(lane * stride)] : T();
    }
}

template <class T, int N>
__device__ inline void store_lanes(const Pack<T, N>& pack, T* to, Index stride, int count) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
        if (lane < count) to[(Offset)(lane * stride)] = pack.at[lane];
    }
}

template <class T> __device__ inline T shuffle_xor(T value, u32 distance) {
    Pack<T, 1> pack = {};
    pack.at[0] = value;
#pragma unroll
    for (int word = 0; word < (sizeof(T) + 3) / 4; ++word) {
        pack.words[word] = __shfl_xor_sync(0xffffffffu, pack.words[word], distance);
    }
    return pack.at[0];
}

template <class T> __device__ inline T* team_scratch() {
    __shared__ T cells[THREADS];
    return cells;
}

// Combines the values of a team: the threads whose indices differ only in the bits from `first`
// up to `end`. The whole block calls it. The order is fixed, so all get the same bits on every run.
template <class T, class Combine>
__device__ inline T combine_team(T value, u32 first, u32 end, Combine combine) {
#pragma unroll 1
    for (u32 distance = first; distance < min(end, 32u); distance *= 2) {
        const T other = shuffle_xor(value, distance);
        const bool is_upper = threadIdx.x & distance;
        value = combine(is_upper ? other : value, is_upper ? value : other);
    }
    const u32 step = max(first, 32u);
    if (step < end) {
        T* const cells = team_scratch<T>();
        cells[threadIdx.x] = value;
        __syncthreads();
        const T* const team = cells + (threadIdx.x & ~(end - step));
        value = team[0];
#pragma unroll 1
        for (u32 member = step; member < end; member += step) value = combine(value, team[member]);
        __syncthreads();
    }
    return value;
}

// The point at `place`, where each of TEAM threads has CHUNK neighbouring places and is to get
// every TEAM-th run of WIDTH points.
template <u32 TEAM, u32 CHUNK, u32 WIDTH> __device__ inline u32 deal(u32 place) {
    const u32 round = place / (TEAM * CHUNK), thread = place / CHUNK % TEAM, own = place % CHUNK;
    return round * (TEAM * CHUNK) + (own / WIDTH * TEAM + thread) * WIDTH + own % WIDTH;
}

// Takes an index over (outer, run, across, RUN) to one over (outer, across, along), or to `none`
// in the padding of the last run.
template <u32 RUN>
__device__ inline Index unweave(Index woven, Divisor runs, Divisor across, Index along, Index none) {
    Index outer = woven / RUN;
    const Index line = peel(outer, across);
    const Index column = peel(outer, runs) * RUN + woven % RUN;
    return column < along ? (outer * across.value + line) * along + column : none;
}

// The value whose bits start two words of a table.
template <class T> __device__ inline T from_words(const i64* words) {
    union { i64 bits[2]; T value; } both = {{words[0], words[1]}};
    return both.value;
}
