/*
 * Carries a channel that has descriptors over a byte stream that cannot, as across a boundary with
 * a kernel of its own. Each descriptor becomes a numbered stream with its own flow control, and the
 * other end hands on a new pipe or socket in its place. So the supervisor and cordon-init talk the
 * same on every tier.
 */
#pragma once

#include <poll.h>

#include "base/arena.h"
#include "base/file.h"
#include "wire/message.h"

enum tunnel_message {
	/* A frame's type, its number of streams, their ids, and its payload. */
	TUNNEL_FRAME = 201,
	/* The rest have a tunnel_stream's id as their stream. */
	TUNNEL_DATA,
	TUNNEL_END,       /* no more data follows */
	TUNNEL_DELIVERED, /* 32 bits: that many more bytes were passed on */
	TUNNEL_STOP,      /* nobody reads what is sent */
	TUNNEL_RESET,     /* the connection was cut */
	TUNNEL_HEARTBEAT, /* of no stream; `cordon serve` takes it out */
};

enum {
	STREAM_WINDOW = 256 << 10, /* bytes sent and not yet delivered */
	STREAM_CHUNK = 60 << 10,
	MOST_STREAMS = 8192,
	TUNNEL_OVERHEAD = 64
};

/*
 * A command's stdin is read ahead. So that nothing is lost, the stream lasts until
 * MESSAGE_INPUT_DONE and serves each command that is given the same pipe, and the inner end says
 * how much was read.
 */
struct stream_input {
	bool is_kept;
	struct file_id pipe;        /* outside: the supervisor's */
	int reader;                 /* inside: a copy of the commands' end; outside: -1 */
	uint64_t written, reported; /* inside */
};

struct tunnel_stream {
	uint32_t id;
	uint32_t command; /* whose stream it is; 0 for a connection */
	int fd;
	bool is_socket, reads, writes;
	bool has_end;    /* it follows what is in out */
	bool is_awaited; /* the command's exit is reported once `awaited` bytes are delivered */
	uint64_t sent, delivered, awaited;
	struct buf out;
	struct stream_input input;
};

struct tunnel {
	struct channel near; /* with descriptors */
	struct channel far;  /* without */
	bool is_inside;
	/* Outside: makes a connected pair of sockets, or for the proxy only ends[0]. */
	int (*connect_pair)(struct tunnel *tunnel, bool to_proxy, int ends[2]);

	bool has_more_near, has_more_far; /* frames that have arrived, and wait for the next turn */
	struct tunnel_stream *streams[MOST_STREAMS];
	size_t stream_count;
	uint32_t last_stream;
	int proxy;              /* inside: the proxy's listener, or -1 */
	struct held_exit *held; /* inside: exits that wait for their output, oldest first */
	int64_t last_receipt;   /* inside: when a connection last had bytes delivered */
	int64_t report_at;      /* inside: when MESSAGE_INPUT_READ is next due, or 0 */
	int report_ms;          /* the wait before that */
	int timeout_ms;         /* for the next event, or -1 */
	struct pollfd events[MOST_STREAMS + 5];
};

void tunnel_init(struct tunnel *tunnel, int near, int far, bool is_inside);
/* At both ends, before the first turn. Takes over a socket, which becomes the sync's stream. */
void tunnel_add_sync(struct tunnel *tunnel, int socket);
/* Waits for events and handles them. *also_ready tells whether `also` is readable. */
enum channel_state tunnel_turn(struct tunnel *tunnel, int also, bool *also_ready,
			       struct error *err);

/* streams.c */
struct tunnel_stream *stream_find(const struct tunnel *tunnel, uint32_t id);
/* Takes over fd. NULL when there are too many. */
struct tunnel_stream *stream_add(struct tunnel *tunnel, struct tunnel_stream stream);
short stream_interest(const struct tunnel *tunnel, const struct tunnel_stream *stream);
void stream_serve(struct tunnel *tunnel, struct tunnel_stream *stream, short events);
/* Cuts it at both ends. */
void stream_reset(struct tunnel *tunnel, struct tunnel_stream *stream);
int stream_handle(struct tunnel *tunnel, const struct frame *frame, struct error *err);
/* Frees those that have nothing more to do. */
void streams_prune(struct tunnel *tunnel);

/* stream_input.c */
/* Outside: the stream for a command's stdin. Takes over fd. NULL when there are too many. */
struct tunnel_stream *input_stream_for(struct tunnel *tunnel, uint32_t command, int fd);
/* Inside: a descriptor for the command to read that stream from, or -1. */
int input_open(struct tunnel *tunnel, uint32_t command, uint32_t id);
/* Inside, as a command ends. */
void input_report(struct tunnel *tunnel, uint32_t command);
/* Inside, at each turn, for limits.input and a peeked pipe. Returns how long the next one may wait,
 * or -1. */
int input_report_due(struct tunnel *tunnel);
void input_release(struct tunnel *tunnel, uint32_t command);
