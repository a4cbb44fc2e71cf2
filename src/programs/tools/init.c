#include "base/file.h"
#include "base/text.h"
#include "cli/templates.h"
#include "programs/tools/commands.h"

static int add_template(const char *wanted, struct buf *out, struct error *err)
{
	auto_buf struct buf names = { 0 };
	for (const struct template *known = templates; known->name; known++) {
		if (text_equal(known->name, wanted)) {
			buf_add_text(out, known->text);
			return 0;
		}
		buf_printf(&names, "%s%s", names.len ? ", " : "", known->name);
	}
	return fail(err, "there is no template '%s'; there are: %s (-o FILE names the file)",
		    wanted, names.data);
}

int command_init(const struct invocation *call, struct error *err)
{
	auto_buf struct buf text = { 0 };
	bool drafts = call->values[OPTION_FROM], converts = call->values[OPTION_FROM_SRT];
	const char *path = call->values[OPTION_OUTPUT] ? call->values[OPTION_OUTPUT]
			   : drafts                    ? "-"
						       : "cordon.yaml";
	if (call->words.len + drafts + converts > 1)
		return fail(err,
			    "init takes a template, --from or --from-srt, and only one of them");
	if ((drafts     ? draft_grants(call, &text, err)
	     : converts ? convert_srt(call, &text, err)
			: add_template(call->words.len ? call->words.at[0] : "default", &text,
				       err)) < 0)
		return -1;
	bool is_for_agent = call->words.len && strstr(buf_text(&text), "preflight:");
	if (text_equal(path, "-"))
		return fputs(buf_text(&text), stdout) < 0
			       ? fail_errno(err, "cannot write to stdout")
			       : 0;
	if (create_file(AT_FDCWD, path, 0666, text.data, text.len) < 0)
		return errno == EEXIST
			       ? fail(err,
				      "%s exists, and is left as it is; -o FILE writes another",
				      path)
			       : fail_errno(err, "cannot write %s", path);
	say("wrote %s; use it with `cordon %s -p %s %s`", path, is_for_agent ? "agent" : "run",
	    text_shell_word(call->arena, path), is_for_agent ? "PROMPT" : "-- COMMAND");
	return 0;
}
