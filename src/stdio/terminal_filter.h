/*
 * Stands between a workload and the operator's terminal. Only whole sequences that draw are let
 * through: none that sets or reads the clipboard, or makes the terminal type text back.
 */
#pragma once

#include "base/buf.h"

enum filter_state {
	FILTER_TEXT,
	FILTER_CHARACTER,
	FILTER_ESCAPE,
	FILTER_CSI,
	FILTER_STRING,
	FILTER_STRING_ESCAPE
};

struct terminal_filter {
	bool one_way; /* the keyboard is not the workload's, so an answer would reach another
			 program */
	enum filter_state state;
	size_t len;
	bool overlong;
	uint32_t modes_left_on;
	char region[24]; /* the sequence that last set the lines that scroll */
	char pending[2048];
};

void terminal_filter_add(struct terminal_filter *filter, const char *bytes, size_t len,
			 struct buf *out);
/* Turns off what a killed full-screen program left on. */
void terminal_filter_restore(const struct terminal_filter *filter, struct buf *out);
bool terminal_is_on_alternate_screen(const struct terminal_filter *filter);
/* After cordon has drawn with the usual modes: sets the workload's again. */
void terminal_filter_resume(const struct terminal_filter *filter, struct buf *out);
