/*
 * A guest that shares no folder with the host works on copies. The sync fills them at the start,
 * and brings their changes back into the jail's view when the supervisor asks. So staging, the
 * rules and export see the same files on every tier.
 *
 *   supervisor ── requests ──► cordon-bridge's child ── a stream of the tunnel ──► cordon-init
 */
#pragma once

#include <sys/stat.h>

#include "base/cursor.h"
#include "wire/message.h"

enum sync_message {
	/* Requests. The guest ends its answer to each with SYNC_DONE. */
	SYNC_SETUP = 301, /* a struct guest_setup */
	SYNC_FILL,        /* follows the entries that go in */
	/* note: whether to kill the workload first; a size and a file to doubt; whether it may
	 * leave out what is closed */
	SYNC_PULL,
	SYNC_LOOK, /* note: the most content to send; a path in the scratch space or a writable root
		    */

	SYNC_ENTRY, /* the stream is the folder's index, or LOOKED_AT */
	SYNC_DATA,  /* an offset, and bytes of the last entry */
	SYNC_WHOLE, /* that file is complete */

	/* Messages on the way out. The first two begin with a set of enum guest_state. */
	SYNC_DONE, /* the Landlock version; whether its pulls are whole; first, describe_kernel's
		      text */
	SYNC_STATE,
	SYNC_PROGRESS,
	SYNC_FAULT, /* the cause */

	/* The host's edits. The guest keeps what it has changed since the last pull. */
	SYNC_OFFER, /* to cordon-bridge, which sends the entry: a message with a path inside */
	SYNC_PUSH,  /* a request that follows those */
};

enum guest_state {
	GUEST_OUT_OF_MEMORY = 1 << 0,
	GUEST_OUT_OF_PIDS = 1 << 1,
	GUEST_OVER_DISK = 1 << 2,
	GUEST_INIT_DIED = 1 << 3,
	GUEST_FOLDER_MOVED = 1 << 4,
};

enum {
	SYNC_STREAM = 1,
	SYNC_LONGEST_PATH = 65536,
	SYNC_CHUNK = 60 << 10,
	SYNC_FRAME_LIMIT = 2 * SYNC_LONGEST_PATH,
	LOOKED_AT = INT32_MAX
};

/* What a microVM and its host agree on before the tunnel. */
#define VM_MODULES "/modules"
enum {
	VM_PORT = 1024,
	VM_IS_UP = 'U' /* the first byte from the guest */
};
enum vm_disk {
	VM_IMAGE_DISK,
	VM_WORK_DISK,
	VM_MOUNTS_DISK,
	VM_DISK_COUNT
};

/* A file that cordon writes into a sandbox. */
struct generated {
	const char *path; /* with a slash at its end, a folder */
	const char *content;
	bool is_link; /* content is then its target */
};
typedef VEC(struct generated) generated_list;

struct guest_setup {
	struct {
		uint64_t uid, gid, umask;
		uint64_t memory, pids, scratch;
		uint64_t disk; /* the growth of the folders, or 0 if they are scratch space */
		uint64_t now_ms;
		uint64_t has_blank_workspace; /* which is then the first folder */
		uint64_t has_own_root;
		uint8_t seed[32];
	} fixed;
	string_list folders; /* the writable shares */
	string_list mounts;  /* the read-only ones */
	generated_list files, home_links;
};

/* sync_setup.c */
void generated_encode(const generated_list *files, struct buf *out);
/* The strings point into `in`. */
bool generated_decode(struct arena *arena, struct slice *in, generated_list *files);
void guest_setup_encode(const struct guest_setup *setup, struct buf *out);
/* The strings are copied. */
bool guest_setup_decode(struct arena *arena, struct slice payload, struct guest_setup *setup);
/* Whether another share lies over this path below the share at `at`. */
bool is_covered(const struct guest_setup *setup, const char *at, const char *path);
/* Lines: the kernel's release, its version, its boot id, and "gvisor", "virtio" or nothing. */
const char *describe_kernel(struct arena *arena);
bool kernel_is_gvisor(void);

/* sync_reach.c: the way to entries below a folder, through what their owner has closed. */
struct reach {
	int top;     /* not its own */
	mode_t need; /* of each folder on the way */
	int parent;
	struct buf parent_path;
	struct cursor cursor;
	struct arena arena;
	VEC(struct owed_mode) owed;
	size_t owed_bytes;
};
/* The folder that holds path, which stays the reach's own; -1 with errno set. */
int reach_parent(struct reach *reach, const char *path, const char **name);
/* Gives a folder this mode, and this time unless it is NULL, at the end. */
int reach_owe(struct reach *reach, const char *path, mode_t mode, const struct timespec *time);
void reach_end(struct reach *reach);
#define NEW_REACH(folder, mode) ((struct reach){ .top = (folder), .need = (mode), .parent = -1 })

/* sync_send.c */
struct sync_sender {
	struct channel *channel;
	uint32_t stream;
	uint64_t most_content; /* what a file has beyond that is sent as a hole */
	void (*progress)(void);
};
/* A zeroed st says that nothing is there. Returns 1, 0 if the entry has changed since st, or -1. */
int sync_send(const struct sync_sender *sender, int folder, const char *name, const char *path,
	      const struct stat *st, struct error *err);

/* sync_apply.c */
struct sync_entry {
	mode_t mode; /* 0 for nothing */
	uint64_t size;
	struct timespec modified;
	const char *path, *target;
};
bool sync_entry_decode(struct slice payload, struct sync_entry *entry);

struct sync_writer {
	struct reach reach;
	/* A file gets its name only once it is whole. */
	bool is_careful, is_open, has_temporary_name;
	bool is_top_guarded; /* the view itself makes the next entry's top read-only */
	int file;            /* -1 also while the content of a guarded file is passed over */
	struct sync_entry entry;
	struct buf path;
};
#define NEW_WRITER(careful) \
	((struct sync_writer){ NEW_REACH(-1, S_IRWXU), .is_careful = (careful), .file = -1 })
bool sync_is_read_only(int top);
int sync_write_entry(struct sync_writer *writer, int top, const struct sync_entry *entry,
		     struct error *err);
/* For SYNC_DATA and SYNC_WHOLE. */
int sync_write_content(struct sync_writer *writer, const struct frame *frame, struct error *err);
void sync_writer_end(struct sync_writer *writer);
