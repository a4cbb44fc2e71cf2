/* What the frames on the channel mean. All but the first are messages, whose parts are listed. */
#pragma once

#include <termios.h>

#include "base/arena.h"
#include "wire/channel.h"

enum message_type {
	/* To cordon-init. */
	MESSAGE_SPAWN = 1, /* a struct spawn, with stdin, stdout and stderr */
	MESSAGE_SIGNAL,    /* signal */
	MESSAGE_KILL,      /* with its whole tree */
	MESSAGE_FINISH,    /* a long-lived sandbox is to end, once its processes have */
	MESSAGE_RESIZE,    /* rows, columns */
	MESSAGE_PAUSE,
	MESSAGE_RESUME,
	MESSAGE_LISTEN,     /* first and last port; the granted host that is to appear inside */
	MESSAGE_ANSWER,     /* whether the name is granted, the address of a peer or 0 */
	MESSAGE_DIAL,       /* a port inside, for a connection to a published one */
	MESSAGE_INPUT_DONE, /* to a tunnel: no later command will share this one's stdin */
	MESSAGE_WAKE, /* an enum change_kind; a path that the host has changed, unseen by gVisor */
	MESSAGE_FILLED,  /* to `cordon serve`: the copies are in, and growth counts from now */
	MESSAGE_PREPARE, /* there is time to get ready for a first request */

	/* From cordon-init. */
	MESSAGE_HELLO = 101, /* WIRE_VERSION */
	MESSAGE_NOT_STARTED, /* errno, enum spawn_step */
	MESSAGE_SUSPENDED,   /* the command stopped, as Ctrl-Z makes it */
	MESSAGE_EXITED,  /* wait status, whether the scratch space is full, whether any of its tree
			    lives on */
	MESSAGE_GONE,    /* the last of those has ended */
	MESSAGE_LOOKUP,  /* whether it repeats the one before; the name */
	MESSAGE_ATTEMPT, /* port, whether UDP; the host that a packet was meant for */
	MESSAGE_ATTEMPTS_LOST, /* how many came too fast to be read */
	MESSAGE_PROXY,         /* with the proxy's listening socket, when its first client waits */
	MESSAGE_CONNECTION,    /* port; host; with a connection that was made to it */
	MESSAGE_DIALLED,       /* whether for a peer; with the connection, unless nothing listens */

	/* From cordon-bridge. */
	MESSAGE_FAULT, /* the runtime's stderr tail */
	/* From a tunnel's inner end. */
	MESSAGE_INPUT_READ, /* how many bytes of its stdin the command and those before it have read
			     */
	/* From `cordon serve`. */
	MESSAGE_HOST_STATE, /* a set of enum guest_state */
};

/* cordon-init's first argument under runsc, in an engine's container, and as a microVM's init. */
#define GUEST_WORD "--guest"
#define CONTAINER_WORD "--container"
#define VM_WORD "--vm"
/* With a read-only root, for a supervisor on another machine: in a jail, and under runsc. */
#define JAILED_WORD "--jailed"
#define GUEST_COPIES_WORD "--guest-copies"
/* With a writable root: in a microVM's jail, in the host's, and under runsc. */
#define ROOT_WORD "--root"
#define JAILED_ROOT_WORD "--jailed-root"
#define GUEST_ROOT_WORD "--guest-root"
/* Where runsc's guest finds what it makes that root from. */
#define GUEST_WORK "/etc/cordon/work"
#define GUEST_OWNERS "/etc/cordon/owners"
/* As buildah's runtime, before buildah's own words. */
#define RUN_WORD "--run-instruction"
/* In a jail whose view has an overlay. */
#define OVERLAY_WORD "--overlay"
/* As a command, it then prints what `uname -rv` would. */
#define KERNEL_WORD "--kernel"
/* cordon-bridge's, unless it is to start runsc. */
#define SYNC_WORD "--sync"
#define HEARTBEAT_WORD "--heartbeat" /* follows it, if the tunnel crosses a network */
#define COPY_WORD "--copy"
#define RUNTIME_WORD "--runtime" /* it becomes runsc, with the tunnel for a channel */
#define MOUNT_COPIES "/etc/cordon/copies"

enum {
	MAIN_COMMAND = 1
}; /* its stream; when it ends, the sandbox does */

/* The sandbox's loopback network. A granted name stands at an address in 127.64.0.0/10. */
#define RESOLVER_ADDRESS 0x7f000035U
#define RESOLVER_TEXT "127.0.0.53"
#define NAME_ADDRESSES 0x7f400000U
#define NAME_ADDRESSES_MASK 0xffc00000U
enum {
	PROXY_PORT = 61080
}; /* above the ports that the kernel hands out */

/* cordon-init's listeners answer with this hop limit, which tells their answers from others. */
enum {
	OWN_HOP_LIMIT = 61
};

/* What takes a capability to make, and so is made before cordon-init starts. */
/* With this word, cordon-init passes its stdin to the model's port, and prints the reply. */
#define ASK_WORD "--ask-model"

/* On gVisor, the device that direct attempts go to. It ends in cordon-init. */
#define SINK_DEVICE "cordon-sink"

enum init_socket {
	SOCKET_DNS,
	SOCKET_TCP4,
	SOCKET_UDP4,
	SOCKET_TCP6,
	SOCKET_UDP6,
	INIT_SOCKET_COUNT
};
enum {
	FIRST_INIT_SOCKET = CHANNEL_FD + 1,
	FIRST_EXTRA_FD = FIRST_INIT_SOCKET + INIT_SOCKET_COUNT,
	MOST_EXTRA_FDS = 3,
	/* What cordon-bridge gets there: a runtime to start, or the ends of one that runs. */
	RUNTIME_PROGRAM_FD = FIRST_EXTRA_FD,
	RUNTIME_STREAM_FD = FIRST_EXTRA_FD,
	RUNTIME_OUTPUT_FD,
	SYNC_REQUESTS_FD,
	/* What cordon-init gets there, with a writable root: the folder of its changes. */
	UPPER_FD = FIRST_EXTRA_FD
};

enum spawn_step {
	SPAWN_PREPARE,
	SPAWN_ENTER_FOLDER,
	SPAWN_EXECUTE,
	SPAWN_FIND_INTERPRETER,
	SPAWN_FIND_USER
};

/* For all but a command, argv holds an absolute path without links, and what is listed here. */
enum operation {
	OPERATION_COMMAND,
	OPERATION_READ,
	OPERATION_WRITE,
	OPERATION_LIST, /* how many levels */
	OPERATION_PACK,
	OPERATION_UNPACK, /* the name that the bundle takes within a folder */
	OPERATION_COMMIT, /* the paths to leave out; env has the secrets that no file may hold */
	OPERATION_COUNT
};

struct spawn {
	uint32_t operation;
	const char *program; /* NULL or "" looks for argv[0] on the PATH */
	const char *cwd;
	const char *user; /* of a writable root; NULL or "" for cordon-init's own */
	string_list argv, env;
	/* Bit N gives descriptor N a private terminal, whose bytes travel over that descriptor. */
	uint32_t terminal_fds;
	uint32_t rows, columns;
	struct termios modes;
};

void list_encode(const string_list *list, struct buf *out);
bool list_decode(struct arena *arena, struct slice *in, string_list *list);
void spawn_encode(const struct spawn *spawn, struct buf *out);
/* The strings point into payload. */
bool spawn_decode(struct arena *arena, struct slice payload, struct spawn *spawn);
