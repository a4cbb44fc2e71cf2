#include "record/capture.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void capture_add(struct capture *capture, const char *bytes, size_t len)
{
	size_t head_room = capture->limit / 2 - capture->head.len;
	size_t tail_limit = capture->limit - capture->limit / 2;
	size_t for_head = MIN(len, head_room);
	capture->total += len;
	buf_add(&capture->head, bytes, for_head);
	buf_add(&capture->tail, bytes + for_head, len - for_head);
	if (capture->tail.len > 2 * tail_limit)
		buf_drop_front(&capture->tail, capture->tail.len - tail_limit);
}

bool capture_is_cut(const struct capture *capture)
{
	return capture->total > capture->limit;
}

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

void capture_join(const struct capture *capture, struct buf *out)
{
	enum {
		NOTE_ROOM = 48,
		LONGEST_CONTINUATION = 3
	};
	const char *head = buf_text(&capture->head), *tail = buf_text(&capture->tail);
	size_t head_len = capture->head.len, tail_len = capture->tail.len;
	bool noted = capture_is_cut(capture) && capture->limit >= 4 * (size_t)NOTE_ROOM;
	if (capture_is_cut(capture)) {
		size_t kept = capture->limit - head_len;
		tail += tail_len - kept;
		tail_len = kept;
	}
	if (noted) {
		/* Cutting inside a character would turn good text into base64. */
		head_len -= NOTE_ROOM;
		for (int i = 0; i < LONGEST_CONTINUATION && continues_character(head[head_len]);
		     i++)
			head_len--;
		for (int i = 0; i < LONGEST_CONTINUATION && continues_character(*tail);
		     i++, tail_len--)
			tail++;
	}
	buf_add(out, head, head_len);
	if (noted)
		buf_printf(out, "\n[... %" PRIu64 " bytes left out ...]\n",
			   capture->total - head_len - tail_len);
	buf_add(out, tail, tail_len);
}

void capture_free(struct capture *capture)
{
	buf_free(&capture->head);
	buf_free(&capture->tail);
}

void tail_add(struct tail *tail, const char *bytes, size_t len)
{
	size_t room = sizeof tail->text - 1, added = MIN(len, room),
	       kept = MIN(tail->len, room - added);
	memmove(tail->text, tail->text + tail->len - kept, kept);
	memcpy(tail->text + kept, bytes + len - added, added);
	tail->len = kept + added;
	for (char *at = tail->text + kept;
	     (at = memchr(at, '\0', (size_t)(tail->text + tail->len - at)));)
		*at = ' ';
	tail->text[tail->len] = '\0';
}
