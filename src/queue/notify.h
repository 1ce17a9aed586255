/*
 * notify.h
 *	  Tells a queue's listeners that a job is ready.
 */
#ifndef FURROW_QUEUE_NOTIFY_H
#define FURROW_QUEUE_NOTIFY_H

extern void notify_listeners(const char *channel);

#endif /* FURROW_QUEUE_NOTIFY_H */
