/* What a node sends back. It may be broken or taken over, so each part is checked and bounded. */
#include "agent/transcript.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "programs/batch/cluster.h"
#include "wire/bundle.h"
#include "workspace/apply/settle.h"

#define LONGEST_LINE (32 * MIB)

static int take_event(struct ingest *ingest, struct slice line, struct error *err)
{
	if (audit_adopt(&ingest->audit, line, err) < 0)
		return fail_within(err, "its audit log");
	const json_t *entry = ingest->audit.last_event;
	const char *event = json_get_text(entry, "event");
	if ((text_equal(event, "run.end") || text_equal(event, "agent.judge")) &&
	    *json_get_text(entry, "outcome"))
		ingest->outcome =
			arena_printf(ingest->arena, "%.20s", json_get_text(entry, "outcome"));
	return 0;
}

static int take_transcript(struct ingest *ingest, struct slice line, struct error *err)
{
	auto_buf struct buf clean = { 0 };
	json_auto_t *entry = json_parse(line);
	if (!json_is_object(entry))
		return fail(err, "a line of its transcript is not a JSON object");
	if (ingest->transcript < 0)
		ingest->transcript = openat(ingest->run->dir, TRANSCRIPT_FILE,
					    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	json_add_line(&clean, entry);
	return write_all(ingest->transcript, clean.data, clean.len) < 0
		       ? fail_errno(err, "cannot write the transcript")
		       : 0;
}

static bool is_word(struct slice word, const char *text)
{
	return word.len == strlen(text) && memcmp(word.ptr, text, word.len) == 0;
}

static int take_line(struct ingest *ingest, struct slice line, struct error *err)
{
	struct slice word = line;
	bool is_under_way = ingest->is_ready && !ingest->has_ended;
	slice_take_until(&line, ' ', &word);
	if (is_under_way && is_word(word, "audit"))
		return take_event(ingest, line, err);
	if (is_under_way && is_word(word, "transcript"))
		return take_transcript(ingest, line, err);
	if (is_word(word, "ready"))
		ingest->is_ready = true;
	else if (is_word(word, "end"))
		ingest->has_ended = true;
	else
		return fail(err, "its record is malformed or out of order");
	return 0;
}

int ingest_take_record(struct ingest *ingest, struct slice bytes, struct error *err)
{
	if ((ingest->received += bytes.len) > ingest->room)
		return fail(err, "its record is over %s", format_size(ingest->room).text);
	buf_add(&ingest->pending, bytes.ptr, bytes.len);
	struct slice rest = slice_of(&ingest->pending), line;
	while (slice_take_until(&rest, '\n', &line))
		if (take_line(ingest, line, err) < 0)
			return -1;
	buf_drop_front(&ingest->pending, ingest->pending.len - rest.len);
	return rest.len > LONGEST_LINE ? fail(err, "a line of its record is over %s",
					      format_size(LONGEST_LINE).text)
				       : 0;
}

int ingest_check_result(const struct ingest *ingest, const json_t *result, struct error *err)
{
	static const struct {
		const char *key;
		json_type type;
	} fields[] = { { "limit", JSON_STRING },        { "reason", JSON_STRING },
		       { "exit_code", JSON_INTEGER },   { "signal", JSON_INTEGER },
		       { "duration_ms", JSON_INTEGER }, { "stdout", JSON_STRING },
		       { "stderr", JSON_STRING },       { "stderr_summary", JSON_STRING },
		       { "denied", JSON_ARRAY },        { "notices", JSON_ARRAY } };
	const char *outcome = json_get_text(result, "outcome");
	array_each(field, fields) {
		const json_t *value = json_object_get(result, field->key);
		if (!value || (json_typeof(value) != field->type && !json_is_null(value)))
			return fail(err, "its result's field `%s` is missing or has the wrong type",
				    field->key);
	}
	if (json_get_int(result, "v") != RECORD_VERSION ||
	    !text_equal(json_get_text(result, "id"), ingest->run->id) || !is_outcome(outcome))
		return fail(err, "its result is not that of this run");
	if (!text_equal(json_get_text(result, "audit_head"), ingest->audit.head) ||
	    !ingest->outcome || !text_equal(outcome, ingest->outcome))
		return fail(err, "its result does not agree with its audit log");
	return 0;
}

static mode_t mode_in(const json_t *item)
{
	return (mode_t)json_get_int(item, "mode");
}

/* A folder that stays one keeps what it holds. */
static int make_way(int dir, const char *name, mode_t mode, struct error *err)
{
	struct stat st;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	return S_ISDIR(st.st_mode) && S_ISDIR(mode) ? 0 : tree_remove(dir, name, err);
}

/* The bundle's own modes went through the umask. */
static int set_mode(int dir, const char *name, mode_t mode, struct error *err)
{
	struct stat st;
	if (!mode)
		return 0;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (st.st_mode & S_IFMT) != (mode & S_IFMT))
		return fail(err, "it lists %s among its changes, and did not send it", name);
	return !S_ISLNK(mode) && fchmodat(dir, name, mode & 0777, 0) < 0
		       ? fail_errno(err, "cannot set the mode of %s", name)
		       : 0;
}

/* From the last to the first, so that a folder comes after what it holds. */
static int for_each_path(const struct stage *stage, const json_t *paths,
			 int (*act)(int, const char *, mode_t, struct error *), struct error *err)
{
	for (size_t i = json_array_size(paths); i-- > 0;) {
		auto_arena struct arena arena = { 0 };
		const json_t *item = json_array_get(paths, i);
		const char *path = json_get_path(&arena, item, "path"), *name = path;
		if (!path || !bundle_path_is_plain(path))
			return fail(err, "it lists a change whose path is not plain");
		auto_close int dir = open_parent_beneath(stage->tree, path, &name);
		if (act(dir, name, mode_in(item), err) < 0)
			return -1;
	}
	return 0;
}

json_t *ingest_take_changes(const struct ingest *ingest, const json_t *paths, int bundle,
			    struct error *err)
{
	AUTO(stage_close) struct stage stage = NO_STAGE;
	struct comparison comparison;
	int found =
		stage_take(ingest->arena, ingest->run, STAGE_FOLDER, WAIT_FOR_LOCK, &stage, err);
	const char *tree = found > 0 ? path_real(ingest->arena, fd_path(stage.tree).text) : NULL;
	if (found >= 0 && !tree)
		error_format(err, 0, "the staged copy was removed during the run");
	if (!tree || for_each_path(&stage, paths, make_way, err) < 0 ||
	    (bundle >= 0 && bundle_unpack(bundle, tree, ".", true, err) < 0) ||
	    for_each_path(&stage, paths, set_mode, err) < 0 ||
	    stage_compare(&stage, &comparison, err) < 0)
		return NULL;
	hold_unsure(&stage, &comparison);
	json_auto_t *changes = comparison_to_json(&comparison);
	return stage_settle(&stage, &comparison, err) < 0 ? NULL : json_incref(changes);
}
