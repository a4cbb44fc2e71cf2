/* The stream of a command's stdin; see struct stream_input. */
#include <sys/ioctl.h>

#include "base/read_ahead.h"
#include "base/units.h"
#include "wire/tunnel.h"

static struct tunnel_stream *stream_of_command(const struct tunnel *tunnel, uint32_t command)
{
	for (size_t i = 0; i < tunnel->stream_count; i++)
		if (tunnel->streams[i]->input.is_kept && tunnel->streams[i]->command == command)
			return tunnel->streams[i];
	return NULL;
}

struct tunnel_stream *input_stream_for(struct tunnel *tunnel, uint32_t command, int fd)
{
	auto_close int pipe = fd;
	struct stat st;
	if (fstat(pipe, &st) < 0)
		return NULL;
	for (size_t i = 0; i < tunnel->stream_count; i++) {
		struct tunnel_stream *stream = tunnel->streams[i];
		if (stream->input.is_kept && same_file(stream->input.pipe, file_id_of(&st))) {
			stream->command = command;
			return stream;
		}
	}
	return stream_add(tunnel, (struct tunnel_stream){ .id = tunnel->last_stream += 2,
							  .command = command,
							  .fd = take_fd(&pipe),
							  .reads = true,
							  .input = { true, file_id_of(&st), -1 } });
}

int input_open(struct tunnel *tunnel, uint32_t command, uint32_t id)
{
	struct tunnel_stream *stream = stream_find(tunnel, id);
	int ends[2];
	if (!stream && id && pipe2(ends, O_CLOEXEC) == 0) {
		stream = stream_add(tunnel,
				    (struct tunnel_stream){ .id = id,
							    .fd = ends[1],
							    .writes = true,
							    .input = { true, .reader = ends[0] } });
		if (!stream)
			close(ends[0]);
	}
	if (!stream || !stream->input.is_kept)
		return -1;
	stream->command = command;
	return fcntl(stream->input.reader, F_DUPFD_CLOEXEC, 0);
}

static uint64_t count_read(const struct stream_input *input)
{
	int waiting = 0;
	ioctl(input->reader, FIONREAD, &waiting);
	/* The command can write into its own stdin. */
	return (uint64_t)waiting < input->written ? input->written - (uint64_t)waiting : 0;
}

static void report(struct tunnel *tunnel, struct tunnel_stream *stream)
{
	auto_buf struct buf wrapped = { 0 };
	stream->input.reported = count_read(&stream->input);
	buf_add_u32(&wrapped, MESSAGE_INPUT_READ);
	buf_add_u32(&wrapped, 0); /* no streams go with it */
	message_encode((struct message){ { stream->input.reported } }, &wrapped);
	channel_post(&tunnel->far,
		     &(struct frame){ TUNNEL_FRAME, stream->command, slice_of(&wrapped) });
}

void input_report(struct tunnel *tunnel, uint32_t command)
{
	struct tunnel_stream *stream = stream_of_command(tunnel, command);
	if (stream && stream->input.written)
		report(tunnel, stream);
}

int input_report_due(struct tunnel *tunnel)
{
	int64_t now = steady_clock_ms();
	bool is_due = tunnel->report_at && now >= tunnel->report_at, has_unread = false;
	for (size_t i = 0; i < tunnel->stream_count; i++) {
		struct stream_input *input = &tunnel->streams[i]->input;
		if (is_due && input->is_kept && count_read(input) != input->reported)
			report(tunnel, tunnel->streams[i]);
		has_unread |= input->is_kept && input->reported < input->written;
	}
	if (!has_unread || is_due || !tunnel->report_at) {
		tunnel->report_ms = has_unread ? next_look_ms(tunnel->report_ms) : 0;
		tunnel->report_at = has_unread ? now + tunnel->report_ms : 0;
	}
	return has_unread ? (int)(tunnel->report_at - now) : -1;
}

void input_release(struct tunnel *tunnel, uint32_t command)
{
	struct tunnel_stream *stream = stream_of_command(tunnel, command);
	if (!stream)
		return;
	stream->input.is_kept = false;
	close_fd(&stream->input.reader);
}
