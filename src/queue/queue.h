/*
 * queue.h
 *	  What the server's start-up must do for job queues.  See the README.
 */
#ifndef FURROW_QUEUE_H
#define FURROW_QUEUE_H

/* Room for 128 queues of the default size, in about 3 MB. */
#define QUEUE_DEFAULT_MARKS 8192
#define QUEUE_MAX_MARKS (1024 * 1024)

/* furrow.queue_marks */
extern int queue_marks;

extern void board_shmem_request(void);
extern void board_shmem_startup(void);
extern void waiters_shmem_request(void);
extern void waiters_shmem_startup(void);

#endif /* FURROW_QUEUE_H */
