/*
 * One D-Bus call, on the manager's own socket, as systemctl makes it. Starting busctl, or loading
 * libsystemd and what that needs, would take longer than the rest of a launch.
 */
#include "confine/scope.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "confine/cgroup.h"

#define OWN_BYTE_ORDER (BYTE_ORDER == LITTLE_ENDIAN ? 'l' : 'B')
#define LARGEST_MESSAGE MIB
enum {
	TIMEOUT_MS = 6000,
	LOOK_AGAIN_MS = 20,
	PROTOCOL_VERSION = 1
};

enum message_kind {
	METHOD_CALL = 1,
	METHOD_RETURN,
	METHOD_ERROR
};

enum header_field {
	FIELD_PATH = 1,
	FIELD_INTERFACE,
	FIELD_MEMBER,
	FIELD_SIGNATURE = 8
};

struct header {
	uint8_t byte_order, kind, flags, version;
	uint32_t body_size, serial, fields_size;
};

struct manager {
	int socket;
	int64_t deadline;
	struct buf received;
};

static void align(struct buf *out, size_t to)
{
	while (out->len % to)
		buf_add_byte(out, 0);
}

static void add_number(struct buf *out, uint32_t number)
{
	align(out, sizeof number);
	buf_add(out, &number, sizeof number);
}

static void add_string(struct buf *out, const char *text)
{
	add_number(out, (uint32_t)strlen(text));
	buf_add_string(out, text);
}

static void add_signature(struct buf *out, const char *types)
{
	buf_add_byte(out, (int)strlen(types));
	buf_add_string(out, types);
}

/* The items must have been built apart, from an offset of 0. */
static void add_structs(struct buf *out, const struct buf *items)
{
	add_number(out, (uint32_t)items->len);
	align(out, 8);
	buf_add(out, buf_text(items), items->len);
}

static void begin_property(struct buf *out, const char *name, const char *type)
{
	align(out, 8);
	add_string(out, name);
	add_signature(out, type);
}

static void add_field(struct buf *out, enum header_field field, const char *type, const char *value)
{
	align(out, 8);
	buf_add_byte(out, (int)field);
	add_signature(out, type);
	(field == FIELD_SIGNATURE ? add_signature : add_string)(out, value);
}

static void compose_call(const char *name, struct buf *call)
{
	auto_buf struct buf properties = { 0 }, body = { 0 }, fields = { 0 };
	begin_property(&properties, "PIDs", "au");
	add_number(&properties, sizeof(uint32_t));
	/* 0 is the caller, whatever its PID namespace. */
	add_number(&properties, 0);
	begin_property(&properties, "Delegate", "b");
	add_number(&properties, true);
	begin_property(&properties, "CollectMode", "s");
	add_string(&properties, "inactive-or-failed");

	add_string(&body, name);
	add_string(&body, "fail");
	add_structs(&body, &properties);
	add_structs(&body, &(struct buf){ 0 });

	add_field(&fields, FIELD_PATH, "o", "/org/freedesktop/systemd1");
	add_field(&fields, FIELD_INTERFACE, "s", "org.freedesktop.systemd1.Manager");
	add_field(&fields, FIELD_MEMBER, "s", "StartTransientUnit");
	add_field(&fields, FIELD_SIGNATURE, "g", "ssa(sv)a(sa(sv))");

	struct header header = { .byte_order = OWN_BYTE_ORDER,
				 .kind = METHOD_CALL,
				 .version = PROTOCOL_VERSION,
				 .body_size = (uint32_t)body.len,
				 .serial = 1,
				 .fields_size = (uint32_t)fields.len };
	buf_add(call, &header, sizeof header);
	buf_add(call, fields.data, fields.len);
	align(call, 8);
	buf_add(call, body.data, body.len);
}

static bool send_whole(const struct manager *manager, struct slice bytes)
{
	return send(manager->socket, bytes.ptr, bytes.len, MSG_NOSIGNAL) == (ssize_t)bytes.len;
}

static bool receive_more(struct manager *manager)
{
	char chunk[4096];
	int64_t left = manager->deadline - steady_clock_ms();
	if (left <= 0 || manager->received.len > LARGEST_MESSAGE)
		return false;
	poll(&(struct pollfd){ manager->socket, POLLIN, 0 }, 1, (int)left);
	ssize_t got = read(manager->socket, chunk, sizeof chunk);
	if (got > 0)
		buf_add(&manager->received, chunk, (size_t)got);
	return got > 0 || (got < 0 && errno == EAGAIN);
}

/* The manager knows its caller from the socket. It leaves a call unread that comes with this. */
static bool introduce(struct manager *manager)
{
	static const char words[] = "\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n";
	const char *last;
	if (!send_whole(manager, (struct slice){ (const uint8_t *)words, sizeof words - 1 }))
		return false;
	while (!(last = strstr(buf_text(&manager->received), "\r\nOK ")) ||
	       !(last = strstr(last + 2, "\r\n")))
		if (!receive_more(manager))
			return false;
	buf_drop_front(&manager->received, (size_t)(last + 2 - manager->received.data));
	return true;
}

/* Signals about any unit can come before the answer. */
static bool is_accepted(struct manager *manager)
{
	for (struct header header;;) {
		while (manager->received.len < sizeof header)
			if (!receive_more(manager))
				return false;
		memcpy(&header, manager->received.data, sizeof header);
		if (header.byte_order != OWN_BYTE_ORDER || header.kind == METHOD_ERROR)
			return false;
		if (header.kind == METHOD_RETURN)
			return true;
		size_t size =
			sizeof header + ((size_t)header.fields_size + 7) / 8 * 8 + header.body_size;
		while (manager->received.len < size)
			if (!receive_more(manager))
				return false;
		buf_drop_front(&manager->received, size);
	}
}

/* The answer only says that a job is queued. A signal follows once that has moved this process. */
static bool has_arrived(const struct manager *manager, const char *name)
{
	struct pollfd news = { manager->socket, POLLIN, 0 };
	char ignored[16384];
	while (steady_clock_ms() < manager->deadline) {
		auto_arena struct arena arena = { 0 };
		if (strstr(cgroup_read(&arena, "/proc/self", "cgroup"), name))
			return true;
		if (poll(&news, 1, LOOK_AGAIN_MS) > 0 &&
		    read(news.fd, ignored, sizeof ignored) <= 0)
			news.fd = -1;
	}
	return false;
}

const char *user_runtime_folder(struct arena *arena)
{
	const char *stated = path_from_env("XDG_RUNTIME_DIR");
	return stated ? stated : arena_printf(arena, "/run/user/%u", geteuid());
}

bool scope_enter(struct arena *arena, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *path = path_join(arena, geteuid() ? user_runtime_folder(arena) : "/run",
				     "systemd/private");
	auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct manager manager = { fd, steady_clock_ms() + TIMEOUT_MS };
	auto_buf struct buf call = { 0 };
	if (strlen(path) >= sizeof address.sun_path)
		return false;
	memcpy(address.sun_path, path, strlen(path));
	compose_call(name, &call);
	bool is_there = connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
			introduce(&manager) && send_whole(&manager, slice_of(&call)) &&
			is_accepted(&manager) && has_arrived(&manager, name);
	buf_free(&manager.received);
	return is_there;
}
