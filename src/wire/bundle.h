/*
 * A file or folder as one byte stream, for `cordon cp`. Each entry is five big-endian 32-bit words
 * (kind, mode, length of the path, and the size in two halves), its path below the top, and its
 * content. The top comes first, with an empty path.
 */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"

enum {
	BUNDLE_MAX_ENTRIES = 1000000,
	BUNDLE_MAX_PATH = 65536,
	BUNDLE_HEADER_LEN = 20
};

enum bundle_kind {
	BUNDLE_FILE = 1,
	BUNDLE_FOLDER,
	BUNDLE_LINK,
	BUNDLE_END
};

struct bundle_header {
	uint32_t kind, mode, path_len;
	uint64_t size;
};
bool bundle_header_decode(struct slice bytes, struct bundle_header *header);
/* Whether the path has only plain names, and so stays below the top. */
bool bundle_path_is_plain(const char *path);
/* Whether a link at this path below the top leads to a place within it, whatever else is linked. */
bool bundle_link_stays_within(const char *path, const char *target);

/* Every path here is absolute, and no link on the way to it is followed. */

/* What cannot be read is named on stderr, and fails the call once the rest is sent. */
int bundle_pack(const char *path, int out, struct error *err);
/* Into a folder, the bundle goes as `name`. With name ".", it takes the place of path itself. */
int bundle_unpack(int in, const char *path, const char *name, bool keeps_outward_links,
		  struct error *err);
/* One file's bare content, to the end of the stream. */
int stream_from_file(const char *path, int out, struct error *err);
/* The file is put in place only once await_assent has returned. */
int stream_to_file(int in, const char *path, void (*await_assent)(void), struct error *err);
