/* cordon-image: the `image` commands, which need libraries that are too slow to load for a run. */
#include <sodium.h>

#include "base/text.h"
#include "programs/image/commands.h"
#include "rootfs/admit.h"

/* Removes what commands that failed or were killed have left. Returns whether it could. */
static bool sweep(const struct store *store)
{
	auto_arena struct arena arena = { 0 };
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	struct error ignored;
	bool is_clean = drafts_sweep(store);
	if (parts_are_in_doubt(store) && draft_open_bare(&arena, store, &draft, &ignored) == 0)
		parts_sweep(&draft);
	return is_clean;
}

static int run_command(const struct invocation *call, struct error *err)
{
	static const struct {
		const char *name;
		image_command *run;
	} runners[] = { { "image import", image_import },  { "image pull", image_pull },
			{ "image build", image_build },    { "image list", image_list },
			{ "image sign", image_sign },      { "image scan", image_scan },
			{ "image verify", image_verify },  { "image export", image_export },
			{ "image remove", image_remove },  { "image commit", image_commit },
			{ "image prepare", image_prepare } };
	AUTO(store_close) struct store store = { .fd = -1 };
	if (open_state(call, &store, err) < 0)
		return -1;
	sweep(&store);
	image_command *run = NULL;
	array_each(runner, runners)
		if (text_equal(runner->name, call->command))
			run = runner->run;
	if (!run)
		return fail(err, "cordon-image has no '%s'; build or install cordon again",
			    call->command);
	int status = run(call, &store, err);
	/* A command that has failed may have stored a part of its image. */
	sweep(&store);
	return status;
}

static int unpack_anew(struct arena *arena, const struct store *store, const struct image *image,
		       struct error *err)
{
	AUTO(draft_close) struct draft draft = NO_DRAFT;
	layer_list layers = { 0 };
	if (layers_read(arena, image->manifest, image->config, &layers, err) < 0 ||
	    draft_open(arena, store, &draft, err) < 0)
		return -1;
	draft.max_size = LARGEST_IMAGE;
	vec_each(layer, &layers)
		if (draft_borrow_layer(&draft, image, layer, err) < 0)
			return -1;
	return draft_unpack(&draft, &layers, err) < 0 ? -1 : parts_store_trees(&draft, err);
}

/* For a supervisor, which reads the answer or the reason from stdout. */
static int answer_supervisor(char **words)
{
	auto_arena struct arena arena = { 0 };
	AUTO(store_close) struct store store = { .fd = -1 };
	AUTO(image_close) struct image image = NO_IMAGE;
	struct error err = { .text = "cannot start libsodium" };
	if (sodium_init() >= 0 && store_open(&arena, &store, &err) == 0 &&
	    image_open(&arena, &store, words[0], &image, &err) == 0 &&
	    (words[1] ? check_signature(&image, words + 1, &err)
		      : unpack_anew(&arena, &store, &image, &err)) == 0)
		return fflush(stdout) != 0;
	fputs(err.text, stdout);
	return EXIT_REFUSED;
}

static int sweep_for_gc(void)
{
	auto_arena struct arena arena = { 0 };
	AUTO(store_close) struct store store = { .fd = -1 };
	struct error err;
	return store_open(&arena, &store, &err) < 0 || !sweep(&store) ? EXIT_REFUSED : 0;
}

int main(int argc, char **argv)
{
	if ((argc > 3 && text_equal(argv[1], CHECK_SIGNATURE_WORD)) ||
	    (argc == 3 && text_equal(argv[1], UNPACK_WORD)))
		return answer_supervisor(argv + 2);
	if (argc == 2 && text_equal(argv[1], SWEEP_WORD))
		return sweep_for_gc();
	return cli_main(argv, run_command);
}
