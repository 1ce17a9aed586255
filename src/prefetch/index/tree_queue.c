/*
 * tree_queue.c
 *	  Lists what a GiST or SP-GiST search has queued, in the order in which it would take it.
 *
 * Both methods keep their queue in a pairing heap.  Unless the search is by
 * distance all its items compare equal, so that their order follows from the
 * heap's shape alone.  We therefore take items from a copy that has the same
 * shape.  A node's children are copied only when the node is taken, so the
 * cost depends on how far we look, and not on the size of the queue.
 *
 * The list holds until the search adds to its queue.  That changes the shape,
 * and with it the order of the items that were there before.
 */
#include "postgres.h"

#include "access/gist_private.h"
#include "access/spgist_private.h"
#include "catalog/pg_am.h"
#include "prefetch/index/tree_queue.h"
#include "utils/memutils.h"
#include "utils/rel.h"

typedef struct CopiedNode
{
	pairingheap_node node;
	const pairingheap_node *original;
} CopiedNode;

static inline const pairingheap_node *
original_of(const pairingheap_node *node)
{
	return pairingheap_const_container(CopiedNode, node, node)->original;
}

static int
compare_originals(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	const pairingheap *heap = ((TreeQueue *) arg)->original;

	return heap->ph_compare(original_of(a), original_of(b), heap->ph_arg);
}

static pairingheap_node *
copy_node(TreeQueue *queue, const pairingheap_node *original)
{
	CopiedNode *copy = MemoryContextAlloc(queue->context, sizeof(CopiedNode));

	*copy = (CopiedNode){.original = original};
	return &copy->node;
}

/*
 * Gives a copied node copies of its original's children.  They go behind any children
 * that it has gained in our copy of the heap, since a merge puts new children first.
 */
static void
copy_children(TreeQueue *queue, pairingheap_node *parent)
{
	pairingheap_node **link = &parent->first_child;

	while (*link != NULL)
		link = &(*link)->next_sibling;
	for (const pairingheap_node *child = original_of(parent)->first_child; child != NULL;
		 child = child->next_sibling)
	{
		*link = copy_node(queue, child);
		link = &(*link)->next_sibling;
	}
}

static TreeItem
describe(const TreeQueue *queue, const pairingheap_node *node)
{
	if (queue->scan->indexRelation->rd_rel->relam == SPGIST_AM_OID)
	{
		const SpGistSearchItem *item = pairingheap_const_container(SpGistSearchItem, phNode, node);

		return (TreeItem){item->isLeaf, item->heapPtr};
	}

	const GISTSearchItem *item = pairingheap_const_container(GISTSearchItem, phNode, node);
	TreeItem page = {.is_row = false};

	if (GISTSearchItemIsHeap(*item))
		return (TreeItem){true, item->data.heap.heapPtr};
	ItemPointerSet(&page.tid, item->blkno, FirstOffsetNumber);
	return page;
}

/* The search's own queue.  Each rescan makes a new one. */
static pairingheap *
queue_of(IndexScanDesc scan)
{
	return scan->indexRelation->rd_rel->relam == GIST_AM_OID
			   ? ((GISTScanOpaque) scan->opaque)->queue
			   : ((SpGistScanOpaque) scan->opaque)->scanQueue;
}

/* What the queue allocates lies below the current memory context. */
void
tree_queue_init(TreeQueue *queue, IndexScanDesc scan)
{
	queue->scan = scan;
	queue->copy = (pairingheap){.ph_compare = compare_originals, .ph_arg = queue};
	queue->context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_furrow tree queue", ALLOCSET_DEFAULT_SIZES);
}

/* Goes to the head of the queue.  The list may be read only until the search moves on. */
void
tree_queue_start(TreeQueue *queue)
{
	MemoryContextReset(queue->context);
	queue->original = queue_of(queue->scan);
	queue->copy.ph_root =
		pairingheap_is_empty(queue->original) ? NULL : copy_node(queue, queue->original->ph_root);
}

/* Fills in the next item, or returns false if there is none. */
bool
tree_queue_next(TreeQueue *queue, TreeItem *item)
{
	if (pairingheap_is_empty(&queue->copy))
		return false;
	copy_children(queue, pairingheap_first(&queue->copy));
	*item = describe(queue, original_of(pairingheap_remove_first(&queue->copy)));
	return true;
}
