/*
 * partition.h
 *	  Makes PostgreSQL's hash partitioning cut a table by hash code.
 */
#ifndef FURROW_HASH_PARTITION_H
#define FURROW_HASH_PARTITION_H

#include "hash/hash.h"

extern int hash_partition_remainder(int code, int modulus);
extern int hash_partition_start(int remainder, int modulus);
extern Datum hash_partition_sample(KeyEncoding encoding, int number, int *code);
extern bool hash_partition_follows_code(const FmgrInfo *support, Oid key_collation, Oid column_type,
										Oid column_collation);

/* With such a modulus, each remainder stands for one range of HASH_CODES / modulus codes. */
static inline bool
hash_partition_is_range(int modulus)
{
	return modulus > 0 && HASH_CODES % modulus == 0;
}

#endif /* FURROW_HASH_PARTITION_H */
