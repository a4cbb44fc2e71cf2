/*
 * Carries a channel that has descriptors over a byte stream that cannot, as across a boundary with
 * a kernel of its own. Each descriptor becomes a numbered lane with its own flow control, and the
 * other end hands on a new pipe or socket in its place. So the supervisor and cordon-init talk the
 * same on every tier.
 */
#pragma once

#include <poll.h>

#include "base/arena.h"
#include "base/file.h"
#include "wire/message.h"

enum tunnel_message {
	TUNNEL_FRAME = 201, /* a frame's type, its number of lanes, the lanes, and its payload */
	/* For the rest, the stream is a lane. */
	TUNNEL_DATA,
	TUNNEL_END,       /* no more data follows */
	TUNNEL_DELIVERED, /* 32 bits: that many more bytes were passed on */
	TUNNEL_STOP,      /* nobody reads what is sent */
	TUNNEL_RESET,     /* the connection was cut */
};

enum {
	LANE_WINDOW = 256 << 10, /* bytes sent and not yet delivered */
	LANE_CHUNK = 60 << 10,
	MOST_LANES = 8192,
	TUNNEL_OVERHEAD = 64
};

/*
 * A command's stdin is read ahead. So that nothing is lost, the lane lasts until MESSAGE_INPUT_DONE
 * and serves each command that is given the same pipe, and the inner end says how much was read.
 */
struct lane_input {
	bool is_kept;
	struct file_id pipe;        /* outside: the supervisor's */
	int reader;                 /* inside: a copy of the commands' end; outside: -1 */
	uint64_t written, reported; /* inside */
};

struct lane {
	uint32_t id;
	uint32_t command; /* whose stream it is; 0 for a connection */
	int fd;
	bool is_socket, reads, writes;
	bool has_end;    /* it follows what is in out */
	bool is_awaited; /* the command's exit is told once `awaited` bytes are delivered */
	uint64_t sent, delivered, awaited;
	struct buf out;
	struct lane_input input;
};

struct tunnel {
	struct channel near; /* with descriptors */
	struct channel far;  /* without */
	bool is_inside;
	/* Outside: makes a connected pair of sockets, or for the proxy one end, and returns -1 or
	 * 0. */
	int (*connect_pair)(struct tunnel *tunnel, bool to_proxy, int ends[2]);

	bool has_more_near, has_more_far; /* frames that have arrived, and wait for the next turn */
	struct lane *lanes[MOST_LANES];
	size_t lane_count;
	uint32_t last_lane;
	int proxy;              /* inside: the proxy's listener, or -1 */
	struct held_exit *held; /* inside: exits that wait for their output, oldest first */
	int64_t last_receipt;   /* inside: when a connection last had bytes delivered */
	int64_t report_at;      /* inside: when MESSAGE_INPUT_READ is next due, or 0 */
	int report_ms;          /* the wait before that */
	int patience_ms;        /* for the next event, or -1 */
	struct pollfd events[MOST_LANES + 5];
};

void tunnel_init(struct tunnel *tunnel, int near, int far, bool is_inside);
/* At both ends, before the first turn. Takes over a socket, which becomes the mirror's lane. */
void tunnel_add_mirror(struct tunnel *tunnel, int socket);
/* Waits for one event and acts on it. Also returns, with *also_ready set, when `also` is readable.
 */
enum channel_state tunnel_turn(struct tunnel *tunnel, int also, bool *also_ready,
			       struct error *err);

/* streams.c */
struct lane *lane_find(const struct tunnel *tunnel, uint32_t id);
/* Takes over fd. NULL when there are too many. */
struct lane *lane_add(struct tunnel *tunnel, struct lane lane);
short lane_interest(const struct tunnel *tunnel, const struct lane *lane);
void lane_serve(struct tunnel *tunnel, struct lane *lane, short events);
/* Cuts it at both ends. */
void lane_reset(struct tunnel *tunnel, struct lane *lane);
int lane_hear(struct tunnel *tunnel, const struct frame *frame, struct error *err);
/* Frees those that have nothing more to do. */
void lanes_prune(struct tunnel *tunnel);

/* stream_input.c */
/* Outside: the lane for a command's stdin, whose descriptor it takes over. NULL when out of room.
 */
struct lane *input_lane_for(struct tunnel *tunnel, uint32_t command, int fd);
/* Inside: a descriptor for the command to read that lane from, or -1. */
int input_open(struct tunnel *tunnel, uint32_t command, uint32_t id);
/* Inside, as a command ends. */
void input_report(struct tunnel *tunnel, uint32_t command);
/* Inside, at each turn, for limits.input and a peeked pipe. Returns how long the next one may wait,
 * or -1. */
int input_report_due(struct tunnel *tunnel);
void input_release(struct tunnel *tunnel, uint32_t command);
/* tunnel.c: sends a frame that has no descriptors to the other end's channel. */
void tunnel_send(struct tunnel *tunnel, struct frame frame);
