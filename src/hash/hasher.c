/*
 * hasher.c
 *	  Bob Jenkins' 64-bit lookup hash, with YugabyteDB's seed and fold.
 */
#include "postgres.h"

#include "hash/hash.h"
#include "port/pg_bswap.h"

#define START_CONSTANT UINT64CONST(0xE08C1D668B756F82)
#define SEED 97

static inline uint64
little_endian_word(const uint8 *bytes)
{
	uint64 word;

	memcpy(&word, bytes, sizeof(word));
#ifdef WORDS_BIGENDIAN
	word = pg_bswap64(word);
#endif
	return word;
}

static inline void
stir_round(Hasher *h, int first, int second, int third)
{
	h->a = (h->a - h->b - h->c) ^ (h->c >> first);
	h->b = (h->b - h->c - h->a) ^ (h->a << second);
	h->c = (h->c - h->a - h->b) ^ (h->b >> third);
}

static inline void
absorb(Hasher *hasher, const uint8 *block, uint64 third_word)
{
	hasher->a += little_endian_word(block);
	hasher->b += little_endian_word(block + 8);
	hasher->c += third_word;
	stir_round(hasher, 43, 9, 8);
	stir_round(hasher, 38, 23, 5);
	stir_round(hasher, 35, 49, 11);
	stir_round(hasher, 12, 18, 22);
}

void
hasher_start(Hasher *hasher)
{
	*hasher = (Hasher){.a = START_CONSTANT, .b = START_CONSTANT, .c = SEED};
}

void
hasher_add(Hasher *hasher, const void *bytes, size_t length)
{
	const uint8 *next = bytes;
	size_t filled = hasher->length % HASH_BLOCK;

	hasher->length += length;
	while (filled + length >= HASH_BLOCK)
	{
		size_t taken = HASH_BLOCK - filled;
		const uint8 *block = next;

		if (filled > 0)
		{
			memcpy(hasher->block + filled, next, taken);
			block = hasher->block;
		}
		absorb(hasher, block, little_endian_word(block + 16));
		memset(hasher->block, 0, HASH_BLOCK);
		next += taken;
		length -= taken;
		filled = 0;
	}
	memcpy(hasher->block + filled, next, length);
}

/*
 * Returns the code, followed by the top quarter of the 64-bit hash.  The other
 * three quarters make the code independent of that one.
 */
uint32
hasher_finish(Hasher *hasher)
{
	/* The length has the lowest byte of the third word to itself. */
	absorb(hasher, hasher->block, hasher->length + (little_endian_word(hasher->block + 16) << 8));

	uint64 h = hasher->c;
	uint16 code = (h >> 48) ^ (3 * (h >> 32)) ^ (5 * (h >> 16)) ^ (7 * h);

	return ((uint32) code << 16) | (uint32) (h >> 48);
}
