/* A runtime that needs an image is tried on one that holds only cordon-init. */
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/doctor/trial.h"
#include "runtime/engine/engine.h"

#define SOURCE "trial-root"

struct tool trial_tool(struct arena *arena, const struct store *scratch)
{
	struct tool tool = { .timeout_ms = TRIAL_TIMEOUT_MS };
	tool_add(arena, &tool, cordon_program_path(arena));
	vec_push(arena, &tool.env, "CORDON_POLICY");
	vec_push(arena, &tool.env, "CORDON_SNAPSHOTS=off");
	list_printf(arena, &tool.env, "CORDON_STATE=%s", scratch->path);
	return tool;
}

const char *trial_image_make(struct arena *arena, const struct store *scratch, struct error *err)
{
	struct tool tool = trial_tool(arena, scratch);
	struct program init;
	auto_buf struct buf digest = { 0 };
	if (program_open(arena, "cordon-init", &init, err) < 0)
		return NULL;
	close(init.fd);
	mkdirat(scratch->fd, SOURCE, 0755);
	tool_add(arena, &tool, "image", "import", path_join(arena, scratch->path, SOURCE));
	if (tree_copy(AT_FDCWD, path_real(arena, init.path), scratch->fd, SOURCE TRIAL_PROGRAM,
		      err) < 0 ||
	    tool_capture(tool, KIB, &digest, err) < 0)
		return NULL;
	return arena_strndup(arena, buf_text(&digest), strcspn(buf_text(&digest), "\n"));
}

void trial_image_remove(struct arena *arena, const struct runtime *runtime,
			const struct store *scratch, const char *digest)
{
	struct tool tool = trial_tool(arena, scratch);
	struct image image = NO_IMAGE;
	auto_buf struct buf ignored = { 0 };
	struct error err;
	if (runtime->forget_image && image_open(arena, scratch, digest, &image, &err) == 0 &&
	    runtime->forget_image(arena, &image, &err) < 0)
		say("cannot remove the trial's image from the engine: %s", err.text);
	image_close(&image);
	/* Root's is immutable. */
	tool_add(arena, &tool, "image", "remove", digest);
	tool_capture(tool, MIB, &ignored, &err);
}

const char *trial_kernel_lend(struct arena *arena, const struct store *scratch, struct error *err)
{
	const char *state = store_path(arena, err), *newest = NULL;
	auto_close int kernels =
		state ? open(path_join(arena, state, KERNELS_FOLDER), O_PATH | O_CLOEXEC) : -1;
	auto_close int lent = make_dirs_beneath(scratch->fd, KERNELS_FOLDER, 0700);
	string_list names = { 0 };
	time_t stored_at = 0;
	list_folder(arena, kernels, ".", &names);
	vec_each(name, &names) {
		struct stat st;
		if (is_digest(arena_printf(arena, DIGEST_PREFIX "%s", *name)) &&
		    fstatat(kernels, *name, &st, 0) == 0 && st.st_mtime >= stored_at) {
			newest = *name;
			stored_at = st.st_mtime;
		}
	}
	if (!newest)
		return fail_null(
			err,
			"no kernel is stored; run `cordon-setup microvm`, or `make microvm` in a "
			"checkout, or `cordon image import --kernel`");
	return tree_copy(kernels, newest, lent, newest, err) < 0
		       ? NULL
		       : arena_printf(arena, DIGEST_PREFIX "%s", newest);
}
