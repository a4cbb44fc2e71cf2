/* A guest's setup message, and its description of its kernel. */
#include <sys/utsname.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "wire/sync.h"

void generated_encode(const generated_list *files, struct buf *out)
{
	buf_add_u32(out, (uint32_t)files->len);
	vec_each(file, files) {
		buf_add_string(out, file->path);
		buf_add_string(out, file->content);
		buf_add_u32(out, file->is_link);
	}
}

bool generated_decode(struct arena *arena, struct slice *in, generated_list *files)
{
	struct generated file;
	uint32_t count, is_link;
	if (!slice_take_u32(in, &count))
		return false;
	while (files->len < count && slice_take_string(in, &file.path) &&
	       slice_take_string(in, &file.content) && slice_take_u32(in, &is_link) &&
	       is_link <= 1) {
		file.is_link = is_link;
		vec_push(arena, files, file);
	}
	return files->len == count;
}

void guest_setup_encode(const struct guest_setup *setup, struct buf *out)
{
	buf_add(out, &setup->fixed, sizeof setup->fixed);
	list_encode(&setup->folders, out);
	list_encode(&setup->mounts, out);
	generated_encode(&setup->files, out);
	generated_encode(&setup->home_links, out);
}

bool guest_setup_decode(struct arena *arena, struct slice payload, struct guest_setup *setup)
{
	struct slice fixed;
	*setup = (struct guest_setup){ 0 };
	payload.ptr = memcpy(arena_alloc(arena, payload.len + 1), payload.ptr, payload.len);
	if (!slice_take(&payload, sizeof setup->fixed, &fixed))
		return false;
	memcpy(&setup->fixed, fixed.ptr, fixed.len);
	return list_decode(arena, &payload, &setup->folders) &&
	       list_decode(arena, &payload, &setup->mounts) &&
	       generated_decode(arena, &payload, &setup->files) &&
	       generated_decode(arena, &payload, &setup->home_links) && payload.len == 0;
}

static bool lies_under_any(const string_list *places, const char *at, const char *path)
{
	vec_each(place, places) {
		const char *below = path_within(at, *place);
		if (below && *below && path_within(below, path))
			return true;
	}
	return false;
}

bool is_covered(const struct guest_setup *setup, const char *at, const char *path)
{
	return lies_under_any(&setup->folders, at, path) ||
	       lies_under_any(&setup->mounts, at, path);
}

/* gVisor claims one fixed build of Linux. */
bool kernel_is_gvisor(void)
{
	struct utsname kernel = { 0 };
	uname(&kernel);
	return text_equal(kernel.version, "#1 SMP Sun Jan 10 15:06:54 PST 2016") ||
	       strstr(kernel.release, "gvisor");
}

const char *describe_kernel(struct arena *arena)
{
	struct utsname kernel = { 0 };
	auto_buf struct buf boot = { 0 };
	string_list devices = { 0 };
	uname(&kernel);
	read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &boot);
	list_folder(arena, AT_FDCWD, "/sys/bus/virtio/devices", &devices);
	return arena_printf(arena, "%s\n%s\n%.36s\n%s", kernel.release, kernel.version,
			    buf_text(&boot),
			    kernel_is_gvisor() ? "gvisor"
			    : devices.len      ? "virtio"
					       : "");
}
