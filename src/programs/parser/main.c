/* cordon-parser: answers its supervisor's questions, with no file, network or environment. */
#include <jansson.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/helper.h"
#include "programs/parser/parser.h"

static int reply(struct channel *channel, enum parser_frame type, struct slice payload)
{
	struct error ignored;
	channel_post(channel, &(struct frame){ .type = type, .payload = payload });
	return channel_flush_fully(channel, &ignored);
}

int main(void)
{
	struct channel channel = { .fd = CHANNEL_FD, .limit = PARSER_FRAME_LIMIT };
	struct frame frame;
	struct error err;
	struct stat st;
	size_t seed = 0;
	if (fstat(CHANNEL_FD, &st) < 0 || !S_ISSOCK(st.st_mode)) {
		say("cordon-parser is started by cordon when it is needed; use `cordon run`");
		return EXIT_REFUSED;
	}
	prctl(PR_SET_NAME, "cordon-parser");
	close(CHANNEL_FD + 1); /* its own program */
	/* Jansson would seed its hash tables from a file. */
	if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) > 0)
		json_object_seed(seed);
	if (confine_helper(&parser_filter, &err) < 0) {
		reply(&channel, PARSER_FAILED, slice_of_text(err.text));
		_exit(EXIT_REFUSED);
	}
	while (channel_await(&channel, &frame, -1, &err) == CHANNEL_FRAME) {
		auto_buf struct buf answer = { 0 };
		if (!answer_question(frame.type, frame.payload, &answer) ||
		    reply(&channel, frame.type, slice_of(&answer)) < 0)
			break;
	}
	_exit(EXIT_REFUSED);
}
