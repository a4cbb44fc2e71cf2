/*
 * A shell gives up a loop or a script at Ctrl-C only if the program dies of the signal. cordon has
 * to clean up first, so it notes SIGINT and SIGQUIT, and raises them again at its very end.
 */
#pragma once

#include <signal.h>

/* The list ends in 0. */
sigset_t signal_set(const int *numbers);
#define SIGNAL_SET(...) signal_set((const int[]){ __VA_ARGS__, 0 })
/* Takes out the signals that are ignored, as under nohup or a shell's &. */
sigset_t signals_not_ignored(sigset_t set);

/* Other signals are ignored. A signal handler may call this. */
void interrupt_note(int number);
/* For a key that was typed at a raw terminal, and so has not reached the rest of the job. */
void interrupt_note_typed(int number);
/* The command has ended by itself, with this signal or 0. Any other it has dealt with. */
void interrupt_settle(int number);
/* Returns only if there is none to die of. Work that has succeeded was not cut short. */
void interrupt_raise(int exit_status);
