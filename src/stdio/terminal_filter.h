/*
 * Stands between a workload and the operator's terminal. Only whole sequences that draw are let
 * through: none that sets or reads the clipboard, or makes the terminal type text back.
 */
#pragma once

#include "base/buf.h"

enum screen_state {
	SCREEN_TEXT,
	SCREEN_CHARACTER,
	SCREEN_ESCAPE,
	SCREEN_CSI,
	SCREEN_STRING,
	SCREEN_STRING_ESCAPE
};

struct screen {
	bool one_way; /* the keyboard is not the workload's, so an answer would reach another
			 program */
	enum screen_state state;
	size_t len;
	bool overlong;
	uint32_t modes_left_on;
	char pending[2048];
};

void screen_filter(struct screen *screen, const char *bytes, size_t len, struct buf *out);
/* Turns off what a killed full-screen program left on. */
void screen_restore(const struct screen *screen, struct buf *out);
