/*
 * prefetcher.h
 *	  The engine, as a source sees it.  See ../README.md.
 *
 * A source embeds a Prefetcher in its own struct.  It reports each step of its
 * consumer, and when asked adds targets for the steps to come.
 */
#ifndef FURROW_PREFETCH_PREFETCHER_H
#define FURROW_PREFETCH_PREFETCHER_H

#include "lib/ilist.h"
#include "nodes/execnodes.h"
#include "prefetch/core/policy.h"
#include "prefetch/core/stalls.h"
#include "prefetch/report/counts.h"
#include "readahead/readahead.h"

/*
 * A step is any number that the source chooses.  One whose low half is this
 * belongs to a chain whose steps are not known until it has been advanced.
 */
#define UNKNOWN_STEP InvalidBlockNumber

typedef struct Prefetcher Prefetcher;
typedef struct Target Target;

/* Reads the target's block, and adds the targets that follow from it. */
typedef void (*TargetAdvance)(Prefetcher *prefetcher, const Target *target);

/* Running totals along a source's way.  Only differences matter, so they may wrap. */
typedef struct Mileage
{
	uint32 rows;		/* in the unit that the source gives to prefetcher_enter() */
	uint32 guide_pages; /* read by the source */
	uint32 guide_reads; /* those of them that were not in the pool */
} Mileage;

/* A block that the consumer will read. */
struct Target
{
	uint64 step;  /* in which it does so */
	Relation rel; /* NULL if the source has open_relation */
	Oid relid;
	BlockNumber block;	   /* InvalidBlockNumber if there is nothing to request */
	TargetAdvance advance; /* NULL unless the block tells which come next */
	int expected;		   /* with that, about how many blocks it will lead to */
	uint32 data[4];		   /* for the source's own use */

	/* The rest is the engine's. */
	dlist_node link;	   /* in the order of the steps */
	dlist_node stage_link; /* in a list of targets that wait for something, if "staged" */
	bool staged;
	bool considered;  /* for a request */
	bool requested;	  /* and one was made, whose outcome is not counted yet */
	bool stock_waits; /* see savings_note_request() */
	bool advanced;
	bool guide;
	int usage; /* of its buffer, when we last looked or had it pinned */
	Mileage mileage;
	ReadTicket ticket;
};

/*
 * How we know that the consumer has read the blocks of its step.  A block that
 * it goes past counts as used only if its buffer has been pinned meanwhile.
 */
typedef enum UseProof
{
	PROOF_STEP,		/* the step that it reports is that block */
	PROOF_PASSING,	/* or a later one, since it leaves none out */
	PROOF_PIN,		/* the block's buffer was pinned during the step */
	PROOF_LATER_PIN /* or between prefetcher_note_pins() and prefetcher_count_pins() */
} UseProof;

/* One kind of work.  The functions run in memory that lasts as long as the prefetcher. */
typedef struct PrefetchSource
{
	/* Optional.  Called when the consumer first needs help; returns false if it can't have any. */
	bool (*begin)(Prefetcher *prefetcher);

	/* Goes to the consumer's present step, so that produce() names what comes after it. */
	void (*seek)(Prefetcher *prefetcher);

	/* Goes a little further, adding targets.  Returns false if it cannot, for now or for good. */
	bool (*produce)(Prefetcher *prefetcher);

	/*
	 * Optional.  Names one more of the guides that produce() will read, or
	 * InvalidBlockNumber.  With "afresh", the one after the last that it read.
	 */
	BlockNumber (*foresee_guide)(Prefetcher *prefetcher, bool afresh, Relation *rel);

	/* Optional, for relations that are not kept open between steps.  May return NULL. */
	Relation (*open_relation)(Prefetcher *prefetcher, Oid relid);

	/* With that and PROOF_PIN.  Called before the consumer goes on, with no request pending. */
	void (*close_relations)(Prefetcher *prefetcher);

	/* Optional.  Hears whether a block that was requested has been used. */
	void (*count_outcome)(Prefetcher *prefetcher, const Target *target, bool used);

	/*
	 * A step may read many blocks.  seek() then goes to the start of the present
	 * one, and a chain's block is read into the pool before it is advanced.
	 */
	bool long_steps;

	WorkKind kind;
	UseProof proof;
	int patience;		 /* stalls that it takes to start */
	int credit;			 /* blocks that may be requested before any has proved useful */
	bool outruns_kernel; /* on a slow device, it reads ascending blocks ahead too */
	bool any_order;		 /* see any_order.c */
	int max_skip;		 /* steps that the consumer may leave out before we take it for lost */
	int step_cost_ns;	 /* of following the consumer through one step */
} PrefetchSource;

typedef enum PrefetcherState
{
	PREFETCHER_DORMANT,
	PREFETCHER_WATCHING,
	PREFETCHER_AWAKE
} PrefetcherState;

struct Prefetcher
{
	const int64 *reads; /* see read_counter() */
	int64 wake_at;		/* dormant while that is lower; 0 in the other states */
	PrefetcherState state;
	bool in_step;

	const PrefetchSource *source;
	PlanState *node;		   /* whose counts these are; NULL outside a plan */
	PlanState *root;		   /* of the plan, if a LIMIT in it may end the consumer */
	Relation rel;			   /* the consumer's main relation; NULL for any in shared buffers */
	struct TargetQueue *queue; /* made at the first waking */

	/* For the source to set */
	WorkKind kind;	  /* at first that of the PrefetchSource */
	int lag;		  /* rows by which the consumer may be late in reading a step's blocks */
	int64 rows_early; /* of the consumer's, that have yet to reach its parent */

	int64 step_reads;	 /* pages_read() when the step began */
	int64 step_start_ns; /* 0 if it is not being timed */
	int64 step_waits;	 /* savings_waits_so_far() then */
	int64 sleeps;		 /* for stall_was_real() */
	Policy policy;
};

/* prefetcher.c: following the consumer */
extern bool prefetcher_possible(Relation rel);
extern void prefetcher_init(Prefetcher *prefetcher, const PrefetchSource *source, Relation rel,
							PlanState *node, PlanState *root);
extern void prefetcher_watch_now(Prefetcher *prefetcher);
extern void prefetcher_presume_stalls(Prefetcher *prefetcher);
extern bool prefetcher_wants_help(const Prefetcher *prefetcher);
extern int64 prefetcher_rows_wanted(const Prefetcher *prefetcher, int64 rows);
extern bool prefetcher_kernel_suffices(const Prefetcher *prefetcher);
extern void prefetcher_enter(Prefetcher *prefetcher, uint64 step, int64 rows);
extern void prefetcher_watch(Prefetcher *prefetcher);
extern void prefetcher_leave(Prefetcher *prefetcher, int64 blocks_on);
extern void prefetcher_set_wait(Prefetcher *prefetcher, int64 ns);
extern void prefetcher_arrive(Prefetcher *prefetcher, uint64 step, int64 rows, int64 blocks_on);
extern void prefetcher_forget(Prefetcher *prefetcher);
extern void prefetcher_rest(Prefetcher *prefetcher, int reads);
extern void prefetcher_give_up(Prefetcher *prefetcher, const char *reason);
extern void prefetcher_end_run(Prefetcher *prefetcher);
extern void prefetcher_end(Prefetcher *prefetcher);
extern void prefetcher_lose_queue(Prefetcher *prefetcher);

/* targets.c: for a source's functions */
extern Target *prefetcher_add(Prefetcher *prefetcher, uint64 step, Relation rel, BlockNumber block);
extern Target *prefetcher_add_chain(Prefetcher *prefetcher, uint64 step, Relation rel,
									BlockNumber block, TargetAdvance advance, int expected);
extern bool prefetcher_wants_rows(const Prefetcher *prefetcher);
extern bool prefetcher_is_limited(const Prefetcher *prefetcher);
extern void prefetcher_count_row(Prefetcher *prefetcher);
extern void prefetcher_submit(Prefetcher *prefetcher);
extern void prefetcher_note_pins(Prefetcher *prefetcher);
extern void prefetcher_count_pins(Prefetcher *prefetcher);

/* any_order.c: for a source whose steps come in any order */
extern bool prefetcher_has_target(const Prefetcher *prefetcher, uint64 step);

/* guides.c: for a source that has to read pages in order to produce targets */
extern int prefetcher_begin_guide(Prefetcher *prefetcher);
extern void prefetcher_end_guide(Prefetcher *prefetcher, BlockNumber block);

/* The test on the consumer's fast path.  While it is true, steps need not be reported. */
static inline bool
prefetcher_is_dormant(const Prefetcher *prefetcher)
{
	return *prefetcher->reads < prefetcher->wake_at;
}

/* The source's struct, in which "member" is the Prefetcher. */
#define prefetcher_owner(type, member, prefetcher)                                                 \
	((type *) ((char *) (prefetcher) -offsetof(type, member)))

#endif /* FURROW_PREFETCH_PREFETCHER_H */
