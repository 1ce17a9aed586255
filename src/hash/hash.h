/*
 * hash.h
 *	  The hash code, 0 to 65535, that indexes, tablets and queues share.
 *
 * It is YugabyteDB's yb_hash_code, except where that would give equal values
 * different codes.  Users store it, so it can never change.
 */
#ifndef FURROW_HASH_H
#define FURROW_HASH_H

#include "fmgr.h"

#define HASH_CODES 65536

/* A message is taken in blocks of this many bytes. */
#define HASH_BLOCK 24

typedef struct Hasher
{
	uint64 a, b, c;
	uint64 length;
	uint8 block[HASH_BLOCK]; /* the last length % HASH_BLOCK bytes */
} Hasher;

typedef enum KeyEncoding
{
	ENCODE_1_BYTE,
	ENCODE_2_BYTES,
	ENCODE_4_BYTES,
	ENCODE_8_BYTES,
	ENCODE_FLOAT4,
	ENCODE_FLOAT8,
	ENCODE_NUMERIC,
	ENCODE_BYTES,
	ENCODE_BPCHAR,
	ENCODE_CSTRING,
	ENCODE_UUID,
	ENCODE_OWN_HASH /* the type's extended hash function */
} KeyEncoding;

/* How to turn values of one type, under one collation, into bytes. */
typedef struct KeyEncoder
{
	KeyEncoding encoding;
	Oid collation;
	FmgrInfo *own_hash; /* lives in the type cache */
} KeyEncoder;

/* hasher.c */
extern void hasher_start(Hasher *hasher);
extern void hasher_add(Hasher *hasher, const void *bytes, size_t length);
extern uint32 hasher_finish(Hasher *hasher);

/* encode.c */
extern bool hash_find_encoder(Oid type, Oid collation, KeyEncoder *encoder);
extern KeyEncoder hash_encoder(Oid type, Oid collation);
extern bool hash_encoders_agree(const KeyEncoder *a, const KeyEncoder *b);
extern void hash_value(Hasher *hasher, const KeyEncoder *encoder, Datum value);
extern bool hash_can_convert(Oid from, Oid to);
extern bool hash_convert(Oid from, Oid to, Datum *value);

/* functions.c */
extern bool hash_is_code_function(Oid function);

/* hasher_finish() gives the code in its upper half, and 16 more bits below. */
static inline int
hash_code_of(uint32 hash)
{
	return (int) (hash >> 16);
}

/* Where one of this many equal slices starts, and so where the one before it ends. */
static inline int
hash_slice_start(int slice, int slices)
{
	return (int) ((int64) slice * HASH_CODES / slices);
}

#endif /* FURROW_HASH_H */
