/*
 * settings.h
 *	  Defines the settings, and warns of those that can have no effect.
 */
#ifndef FURROW_SETTINGS_H
#define FURROW_SETTINGS_H

extern void settings_define(void (*begin_trial)(void));
extern void settings_start_trial(void);

#endif /* FURROW_SETTINGS_H */
