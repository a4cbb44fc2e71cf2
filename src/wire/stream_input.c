/* The lane of a command's stdin; see struct lane_input. */
#include <sys/ioctl.h>

#include "base/read_ahead.h"
#include "base/units.h"
#include "wire/tunnel.h"

static struct lane *lane_of_command(const struct tunnel *tunnel, uint32_t command)
{
	for (size_t i = 0; i < tunnel->lane_count; i++)
		if (tunnel->lanes[i]->input.is_kept && tunnel->lanes[i]->command == command)
			return tunnel->lanes[i];
	return NULL;
}

struct lane *input_lane_for(struct tunnel *tunnel, uint32_t command, int fd)
{
	auto_close int pipe = fd;
	struct stat st;
	if (fstat(pipe, &st) < 0)
		return NULL;
	for (size_t i = 0; i < tunnel->lane_count; i++) {
		struct lane *lane = tunnel->lanes[i];
		if (lane->input.is_kept && same_file(lane->input.pipe, file_id_of(&st))) {
			lane->command = command;
			return lane;
		}
	}
	return lane_add(tunnel, (struct lane){ .id = tunnel->last_lane += 2,
					       .command = command,
					       .fd = take_fd(&pipe),
					       .reads = true,
					       .input = { true, file_id_of(&st), -1 } });
}

int input_open(struct tunnel *tunnel, uint32_t command, uint32_t id)
{
	struct lane *lane = lane_find(tunnel, id);
	int ends[2];
	if (!lane && id && pipe2(ends, O_CLOEXEC) == 0) {
		lane = lane_add(tunnel, (struct lane){ .id = id,
						       .fd = ends[1],
						       .writes = true,
						       .input = { true, .reader = ends[0] } });
		if (!lane)
			close(ends[0]);
	}
	if (!lane || !lane->input.is_kept)
		return -1;
	lane->command = command;
	return fcntl(lane->input.reader, F_DUPFD_CLOEXEC, 0);
}

static uint64_t count_read(const struct lane_input *input)
{
	int waiting = 0;
	ioctl(input->reader, FIONREAD, &waiting);
	/* The command can write into its own stdin. */
	return (uint64_t)waiting < input->written ? input->written - (uint64_t)waiting : 0;
}

static void report(struct tunnel *tunnel, struct lane *lane)
{
	auto_buf struct buf note = { 0 };
	lane->input.reported = count_read(&lane->input);
	note_encode((struct note){ { lane->input.reported } }, &note);
	tunnel_send(tunnel, (struct frame){ MESSAGE_INPUT_READ, lane->command, slice_of(&note) });
}

void input_report(struct tunnel *tunnel, uint32_t command)
{
	struct lane *lane = lane_of_command(tunnel, command);
	if (lane && lane->input.written)
		report(tunnel, lane);
}

int input_report_due(struct tunnel *tunnel)
{
	int64_t now = steady_clock_ms();
	bool is_due = tunnel->report_at && now >= tunnel->report_at, has_unread = false;
	for (size_t i = 0; i < tunnel->lane_count; i++) {
		struct lane_input *input = &tunnel->lanes[i]->input;
		if (is_due && input->is_kept && count_read(input) != input->reported)
			report(tunnel, tunnel->lanes[i]);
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
	struct lane *lane = lane_of_command(tunnel, command);
	if (!lane)
		return;
	lane->input.is_kept = false;
	close_fd(&lane->input.reader);
}
