#include "unit.h"

#include "base/path.h"
#include "policy/pattern_spelling.h"
#include "workspace/scan/secret_content.h"

/* Each of the names, which | parts, is 's' for a secret, '?' for a suspect or '-' for neither. */
static void check_names(char expected, const char *names)
{
	auto_arena struct arena arena = { 0 };
	struct policy policy = { .workspace.path = "/no-such-folder/Templates/a" };
	struct path_rules rules;
	struct error err;
	assert_int_equal(patterns_add(&arena, &policy.workspace.hide, "conf/*.{txt,md}", &err), 0);
	path_rules_init(&arena, &policy, &rules);
	char *rest = arena_strdup(&arena, names);
	for (const char *name; (name = strsep(&rest, "|"));) {
		const char *path = path_join(&arena, policy.workspace.path, name);
		struct place place = place_of(&rules, rules.roots.at, path, false);
		struct secrecy secrecy = decide_secrecy(&rules, &place);
		int found = secrecy.pattern ? 's' : secrecy.suspect ? '?' : '-';
		assert_string_equal(arena_printf(&arena, "%c %s", found, name),
				    arena_printf(&arena, "%c %s", expected, name));
	}
}

static void credential_files_are_known_by_name(void **state)
{
	check_names(
		's',
		"terraform.tfstate|terraform.tfstate.backup|terraform.tfstate.17.backup|secrets."
		"yaml|config/secrets.yml|.streamlit/secrets.toml|.codex/auth.json|.gemini/"
		"oauth_creds.json|.claude.json|a.kdbx|.config/hub|.vault_pass.txt");
	check_names('?', ".envrc|.envrc~|prod.auto.tfvars|.mcp.json|locales/en/auth.json|.codex/"
			 "config.toml|secrets.prod.yaml|k8s/db-secret.yml");
	check_names('-',
		    "secrets.py|secrets.yaml.example|chart/templates/secrets.yaml|node_modules/a/"
		    "secrets.json|node_modules/a/auth.json|token|libc.so.6|config.toml|templates/"
		    "db-secret.yaml");
}

static void a_copy_is_as_secret_as_its_original(void **state)
{
	check_names('s',
		    ".env~|#.env#|.npmrc.swp|.secrets.yaml.swo|.tls.key.un~|.netrc.~2~|.pgpass.bak|"
		    "a.pem.orig|.pypirc.save.1|.env copy|secrets (1).yaml|secrets - "
		    "Copy.json|a.key___jb_tmp___|.docker/config.json~|conf/a.txt~|conf/.a.md.swp");
	check_names('-', "a.c~|#a#|.a.c.swp|example.env~|a.txt~|~|##|.swp|a (1).yaml");
}

static void settings_are_secret_only_with_a_credential_in_them(void **state)
{
	static const char *const secret[] = {
		"export AWS_SECRET_ACCESS_KEY=/madeUp0madeUp1+madeUp2/madeUp3madeUp4xx",
		"export DB_PASSWORD='$made-up'",
		"export DB_PASSWORD='%made-up'",
		"export ALERTS=https://hooks.slack.com/services/T0/B0/made-up",
		"use nix\nexport API_TOKEN=made-up\n",
		"# export DB_PASSWORD='hunter2'",
		"export TOKEN=${TOKEN:-made-up}",
		"export DATABASE_URL=postgres://me:made-up@db.example/a",
		"db_password = \"changeme\"",
		"{\"headers\":{\"Authorization\":\"Bearer made-up\"}}",
		"openai-api-key: made-up",
		"export DB_PASSWORD=\"made up of words\"",
		"export DB_PASSWORD=Madeup",
		"storePassword=m\xc3\xa4-up",
	};
	static const char *const plain[] = {
		"export TLS_KEY=/run/secrets/server2key",
		"export TLS_KEY='/Users/me/keys/2026/server.key'",
		"token = '${TOKEN}'",
		"use flake\nlayout python\nexport AWS_PROFILE=dev\ndotenv_if_exists .env",
		"export API_TOKEN=$(pass show a)\nexport B_KEY=\"$A_KEY\"\nC_TOKEN=`cat t`\nD_KEY=",
		": ${API_TOKEN:?required}",
		"export RESTIC_PASSWORD_COMMAND='pass show a'",
		"export GOOGLE_APPLICATION_CREDENTIALS=./a.json TOKEN_FILE=token.txt",
		"{\"password\": \"Password\", \"forgotPassword\": \"Forgot it?\", \"auth\": true}",
		"{\"env\": {\"GITHUB_TOKEN\": \"${GITHUB_TOKEN}\"}, \"url\": "
		"\"https://a.example/b\"}",
	};
	array_each(text, secret)
		assert_string_equal(text_holds_credential(*text) ? *text : "", *text);
	array_each(text, plain)
		assert_string_equal(text_holds_credential(*text) ? "" : *text, *text);
}

static bool typed_matches(const char *text, const char *path)
{
	auto_arena struct arena arena = { 0 };
	pattern_list patterns = { 0 };
	struct subject subject = subject_of(path, false);
	struct error err;
	return pattern_check_spelling(&arena, text, &err) == 0 &&
	       patterns_add(&arena, &patterns, text, &err) == 0 &&
	       patterns_match(&patterns, &subject);
}

static void patterns_work_as_people_type_them(void **state)
{
	static const char *const cases[][2] = {
		{ "*.{txt,md}", "a/b.md" },
		{ "{a/b,c}/*.{x,y{1,2}}", "a/b/f.y2" },
		{ ".env{,.local}", ".env" },
		{ "{{cookiecutter.name}}/a", "{{cookiecutter.name}}/a" },
		{ "app/(shop)/[id]/$slug.tsx", "app/(shop)/[id]/$slug.tsx" },
		{ "[Ss]ecret.[ch]", "secret.h" },
		{ "My Documents/a (1).txt", "My Documents/a (1).txt" },
		{ "**.txt", "a/b.txt" },
		{ "~$*.docx", "~$a.docx" },
		{ "c++/a\\,b", "c++/a,b" },
	};
	array_each(item, cases)
		assert_string_equal(typed_matches((*item)[0], (*item)[1]) ? (*item)[0] : "",
				    (*item)[0]);
	assert_false(typed_matches("*.{txt,md}", "a.c"));
	assert_false(typed_matches("{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}", "aaaaaaaaa"));
}

static void other_syntaxes_are_refused_with_a_spelling_that_works(void **state)
{
	static const char *const cases[][3] = {
		{ "*.txt,*.md", "{*.txt,*.md}", "a.md" },
		{ "*.txt *.md", "{*.txt,*.md}", "a.md" },
		{ "a.txt; b.txt", "{a.txt,b.txt}", "b.txt" },
		{ "*.{txt, md}", "*.{txt,md}", "a.md" },
		{ "*.{txt}", "*.txt", "a.txt" },
		{ "*.(txt|md)", "*.{txt,md}", "a.md" },
		{ "*.@(txt|md)", "*.{txt,md}", "a.md" },
		{ "*.[txt,md]", "*.{txt,md}", "a.md" },
		{ "key{1..3}", "key[1-3]", "key2" },
		{ "^secret.*\\.txt$", "secret*.txt", "secrets.txt" },
		{ "\\.(txt|md)$", "*.{txt,md}", "a.md" },
		{ "config\\prod.yml", "config/prod.yml", "config/prod.yml" },
		{ "src/**.txt", "src/**/*.txt", "src/a/b.txt" },
		{ "'*.txt' ", "*.txt", "a.txt" },
	};
	static const char *const hopeless[] = { "*.{txt", "[a",    "!a",      "*.!(c)",
						"~",      "~me/a", "$HOME/a", "${PWD}/a" };
	auto_arena struct arena arena = { 0 };
	struct error err;
	array_each(item, cases) {
		assert_int_equal(pattern_check_spelling(&arena, (*item)[0], &err), -1);
		assert_contains(err.text, arena_printf(&arena, "write '%s',", (*item)[1]));
		assert_true(typed_matches((*item)[1], (*item)[2]));
	}
	array_each(text, hopeless)
		assert_int_equal(pattern_check_spelling(&arena, *text, &err), -1);
}

static void any_name_can_be_escaped(void **state)
{
	static const char *const pieces[] = { "a", "A", ".", " ", "*", "{",  "}", "[",
					      "]", "(", ")", ",", "|", "\\", "$", "^",
					      "+", "@", "!", "~", "'", "\n" };
	uint64_t seed = 3;
	for (int round = 0; round < 20000; round++) {
		auto_arena struct arena arena = { 0 };
		auto_buf struct buf name = { 0 };
		add_random_pieces(&seed, &name, pieces, ARRAY_LEN(pieces), 8);
		typed_matches(buf_text(&name), "a");
		if (name.len && !text_only(name.data, "."))
			assert_string_equal(
				typed_matches(pattern_escape(&arena, name.data), name.data)
					? name.data
					: "",
				name.data);
	}
}

UNIT_GROUP(paths)
{
	const struct CMUnitTest paths[] = {
		cmocka_unit_test(credential_files_are_known_by_name),
		cmocka_unit_test(a_copy_is_as_secret_as_its_original),
		cmocka_unit_test(settings_are_secret_only_with_a_credential_in_them),
		cmocka_unit_test(patterns_work_as_people_type_them),
		cmocka_unit_test(other_syntaxes_are_refused_with_a_spelling_that_works),
		cmocka_unit_test(any_name_can_be_escaped),
	};
	return cmocka_run_group_tests(paths, NULL, NULL);
}
