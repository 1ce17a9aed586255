/*
 * hash_tables.c
 *	  Finds the matches for a coming row in a hash join's own table.
 *
 * The table is only read.  An entry counts as a match if its hash value is the
 * row's, which is close enough for a forecast.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/hashjoin.h"
#include "executor/nodeHash.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bitutils.h"
#include "prefetch/index/scout.h"
#include "prefetch/probes/stage.h"
#include "utils/lsyscache.h"

typedef struct HashKey
{
	Value *value;
	FmgrInfo hash;
	Oid collation;
} HashKey;

typedef struct HashSearch
{
	Stage stage;
	const HashJoinState *join;
	Quota *quota;
	Loader *row;
	TupleTableSlot *slot;
	int nkeys;
	HashKey keys[FLEXIBLE_ARRAY_MEMBER];
} HashSearch;

/* Combines the keys' hashes as the join does.  "isnull" says that nothing can match. */
static Knowledge
compute_hash(HashSearch *search, uint32 *hash, bool *isnull)
{
	*hash = 0;
	for (HashKey *key = search->keys; key < search->keys + search->nkeys; key++)
	{
		NullableDatum value;
		Knowledge knowledge = value_get_plain(key->value, &value);

		*isnull = value.isnull;
		if (knowledge != VALUE_KNOWN || value.isnull)
			return knowledge;
		*hash = pg_rotate_left32(*hash, 1) ^
				DatumGetUInt32(FunctionCall1Coll(&key->hash, key->collation, value.value));
	}
	return VALUE_KNOWN;
}

/* A private table in a parallel plan has the plan's shared area too, but nothing in it. */
static inline bool
is_shared(const HashJoinTableData *table)
{
	return table->parallel_state != NULL;
}

/* Is the table built, and are the outer rows being joined to it rather than put into batches? */
static bool
is_being_searched(const HashJoinTableData *table)
{
	return table != NULL && table->curbatch == 0 && (!is_shared(table) || table->nbatch == 1);
}

static HashJoinTuple
first_entry(HashJoinTable table, uint32 hash, int bucket)
{
	if (is_shared(table))
		return dsa_get_address(table->area,
							   dsa_pointer_atomic_read(&table->buckets.shared[bucket]));

	int skew = ExecHashGetSkewBucket(table, hash);

	return skew != INVALID_SKEW_BUCKET_NO ? table->skewBucket[skew]->tuples
										  : table->buckets.unshared[bucket];
}

static inline HashJoinTuple
next_entry(HashJoinTable table, HashJoinTuple entry)
{
	return is_shared(table) ? dsa_get_address(table->area, entry->next.shared)
							: entry->next.unshared;
}

static void
run_hash_search(Stage *stage, Forecast *forecast)
{
	HashSearch *search = (HashSearch *) stage;
	HashJoinTable table = search->join->hj_HashTable;
	uint32 hash;
	bool isnull = false;
	int bucket;
	int batch;
	Knowledge knowledge =
		is_being_searched(table) ? compute_hash(search, &hash, &isnull) : VALUE_UNKNOWN;

	if (knowledge == VALUE_UNKNOWN)
	{
		loader_blank(search->row, VALUE_UNKNOWN);
		stage_continue_in_doubt(stage, forecast);
	}
	forecast->delays += knowledge == VALUE_PENDING;
	if (knowledge != VALUE_KNOWN || isnull)
		return;

	/* A row of a later batch is put aside, and nothing is read for it now. */
	ExecHashGetBucketAndBatch(table, hash, &bucket, &batch);
	forecast->delays += batch != 0;

	for (HashJoinTuple entry = first_entry(table, hash, bucket);
		 entry != NULL && forecast_wants_more(forecast, search->quota);
		 entry = next_entry(table, entry))
	{
		if (entry->hashvalue != hash)
			continue;
		forecast->pass.rows++;
		loader_load(search->row,
					ExecStoreMinimalTuple(HJTUPLE_MINTUPLE(entry), search->slot, false));
		stage_run(stage->next, forecast);
	}
}

/* Returns false if the key's hash cannot be computed early. */
static bool
compile_key(HashKey *key, const HashJoin *plan, int number, Scope *scope)
{
	Expr *expr = list_nth(plan->hashkeys, number);
	Oid type = exprType((Node *) expr);
	Oid outer_hash;
	Oid inner_hash;

	key->collation = list_nth_oid(plan->hashcollations, number);
	if (!get_op_hash_functions(list_nth_oid(plan->hashoperators, number), &outer_hash,
							   &inner_hash) ||
		!scout_can_call(outer_hash, type) ||
		(!OidIsValid(key->collation) && type_is_collatable(type)))
		return false;
	fmgr_info(outer_hash, &key->hash);
	key->value = value_compile(expr, scope);
	return key->value != NULL;
}

/* "scope" is the join's.  Returns that of its inner side. */
Scope *
compile_hash_search(Builder *builder, HashJoinState *join, Scope *scope)
{
	const HashJoin *plan = (HashJoin *) join->js.ps.plan;
	int nkeys = list_length(plan->hashkeys);
	HashSearch *search = palloc(offsetof(HashSearch, keys) + sizeof(HashKey) * nkeys);

	compile_subqueries(builder, (Node *) plan->hashkeys, scope);
	for (int i = 0; i < nkeys; i++)
	{
		if (!compile_key(&search->keys[i], plan, i, scope))
		{
			builder_add_doubt(builder);
			return NULL;
		}
	}
	search->join = join;
	search->quota = builder->quota;
	search->row = loader_begin(scope->registers);
	search->slot = MakeSingleTupleTableSlot(
		CreateTupleDescCopyConstr(ExecGetResultType(innerPlanState(join))), &TTSOpsMinimalTuple);
	search->nkeys = nkeys;
	builder_add(builder, &search->stage, run_hash_search);
	return loader_scope(search->row);
}
