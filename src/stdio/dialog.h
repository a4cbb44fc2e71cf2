/*
 * Asks at a terminal that the workload has. While the question shows, the workload can neither draw
 * nor read a key. Each yes is a fresh random number, so no key that it has coaxed out can be one.
 */
#pragma once

#include "admission/approvals.h"
#include "stdio/console.h"
#include "stdio/relay.h"

struct dialog {
	struct approvals *approvals;
	struct channel *init;
	int terminal; /* -1 while nothing shows */

	struct relay *relay;
	const struct terminal_filter *workload;
	int keys;
	json_t *question;
	uint32_t rows, columns;
	unsigned numbers[ANSWER_COUNT]; /* 0 for an answer that is not offered */
	char typed[4];
	struct error remark;        /* on the last try */
	int64_t show_by, redraw_at; /* on the steady clock, or 0 */
};

void dialog_tick(struct dialog *dialog, const struct console *console, struct relay *relay,
		 struct loop *loop);
void dialog_watch(struct dialog *dialog, struct loop *loop);
/* Gives the terminal back. A question that still waits is shown again. */
void dialog_close(struct dialog *dialog);
