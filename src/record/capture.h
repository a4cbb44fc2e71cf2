/* The head and tail of a stream, in bounded memory. */
#pragma once

#include "base/buf.h"

struct capture {
	size_t limit;
	uint64_t total;
	struct buf head, tail;
};

void capture_add(struct capture *capture, const char *bytes, size_t len);
bool capture_is_cut(const struct capture *capture);
/* At most limit bytes. Where the middle is left out, a line says how much. */
void capture_join(const struct capture *capture, struct buf *out);
void capture_free(struct capture *capture);

/* Every kind of line end becomes LF, and a tab becomes the given character. */
void strip_control_sequences(struct slice text, char tab, struct buf *out);
/* The few lines of stderr that best explain a failure. */
void summarise_errors(struct slice plain_text, struct buf *out);

/* The last of a stream, as text, to be searched. */
struct tail {
	size_t len;
	char text[8192];
};
void tail_add(struct tail *tail, const char *bytes, size_t len);
