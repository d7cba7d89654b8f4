"""Functions that compute from their arguments, the catalog, the clock or chance, and settings that guard nothing.

A function that is not listed here is a scope of the call, and counts as a write.
"""

from kernos.tools.sql.walk import words

_EVERYWHERE = words("""
    abs acos asin atan atan2 avg ceil ceiling coalesce concat concat_ws cos count cume_dist date degrees dense_rank exp
    first_value floor format lag last_value lead length ln log log10 lower ltrim max min mod nth_value ntile nullif
    octet_length percent_rank pi pow power radians rank replace round row_number rtrim sign sin sqrt substr substring
    sum tan time trim upper json_object
""")

POSTGRES = (_EVERYWHERE - {"coalesce", "nullif", "trim"}) | words("""
    any_value array_agg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every mode percentile_cont
    percentile_disc range_agg range_intersect_agg regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope
    regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg var_pop var_samp variance xmlagg

    acosd acosh asind asinh atan2d atand atanh cbrt cosd cosh cot cotd div erf erfc factorial gcd lcm min_scale random
    random_normal scale sind sinh tand tanh trim_scale trunc width_bucket num_nonnulls num_nulls

    ascii bit_count bit_length btrim char_length character_length chr convert convert_from convert_to decode encode
    get_bit get_byte initcap is_normalized left like_escape lpad md5 normalize overlay parse_ident position quote_ident
    quote_literal quote_nullable regexp_count regexp_instr regexp_like regexp_match regexp_matches regexp_replace
    regexp_split_to_array regexp_split_to_table regexp_substr repeat reverse right rpad set_bit set_byte sha224 sha256
    sha384 sha512 similar_to_escape split_part starts_with string_to_array string_to_table strpos to_ascii to_bin
    to_hex to_oct translate unistr

    age clock_timestamp date_add date_bin date_part date_subtract date_trunc extract isfinite justify_days
    justify_hours justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps
    statement_timestamp timeofday timezone to_char to_date to_number to_timestamp transaction_timestamp

    array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position array_positions
    array_prepend array_remove array_replace array_sample array_shuffle array_to_string array_upper cardinality
    generate_series generate_subscripts trim_array unnest

    array_to_json row_to_json to_json to_jsonb json_agg json_agg_strict json_array_elements json_array_elements_text
    json_array_length json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object_agg json_object_keys json_populate_record json_populate_recordset
    json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_agg jsonb_agg_strict jsonb_array_elements
    jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object jsonb_concat jsonb_contains
    jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_extract_path
    jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg jsonb_object_keys jsonb_path_exists
    jsonb_path_exists_tz jsonb_path_match jsonb_path_match_tz jsonb_path_query jsonb_path_query_array
    jsonb_path_query_array_tz jsonb_path_query_first jsonb_path_query_first_tz jsonb_path_query_tz
    jsonb_populate_record jsonb_populate_recordset jsonb_pretty jsonb_set jsonb_set_lax jsonb_strip_nulls
    jsonb_to_record jsonb_to_recordset jsonb_typeof

    datemultirange daterange int4multirange int4range int8multirange int8range isempty lower_inc lower_inf multirange
    nummultirange numrange range_merge tsmultirange tsrange tstzmultirange tstzrange upper_inc upper_inf
    enum_first enum_last enum_range

    array_to_tsvector json_to_tsvector jsonb_to_tsvector numnode phraseto_tsquery plainto_tsquery querytree setweight
    strip to_tsquery to_tsvector ts_delete ts_filter ts_headline ts_rank ts_rank_cd tsquery_phrase tsvector_to_array
    websearch_to_tsquery

    abbrev broadcast family host hostmask inet_merge inet_same_family masklen netmask network set_masklen
    area box center circle diameter height isclosed isopen line lseg npoints path point polygon radius width
    xml_is_well_formed xmlcomment xmlexists xmltext xpath xpath_exists

    bool float4 float8 int2 int4 int8 interval money numeric text timestamp timestamptz varchar
    bernoulli system current_database current_schema current_schemas format_type gen_random_uuid hashtext
    pg_collation_for pg_column_size pg_input_is_valid pg_size_bytes pg_size_pretty pg_typeof system_user
    uuid_extract_timestamp uuid_extract_version version
    array_reverse array_sort bit bpchar casefold cidr crc32 crc32c gamma json_object_agg_strict json_object_agg_unique
    jsonb_object_agg_strict jsonb_object_agg_unique lgamma name oid ts_debug ts_lexize ts_parse uuidv4 uuidv7

    acldefault aclexplode col_description obj_description shobj_description oidvectortypes pg_describe_object
    pg_identify_object pg_options_to_table pg_get_constraintdef pg_get_expr pg_get_function_arg_default
    pg_get_function_arguments pg_get_function_identity_arguments pg_get_function_result pg_get_function_sqlbody
    pg_get_functiondef pg_get_indexdef pg_get_keywords pg_get_partition_constraintdef pg_get_partkeydef
    pg_get_replica_identity_index pg_get_ruledef pg_get_serial_sequence pg_get_statisticsobjdef
    pg_get_statisticsobjdef_columns pg_get_statisticsobjdef_expressions pg_get_triggerdef pg_get_userbyid pg_get_viewdef
    pg_basetype pg_column_compression pg_column_is_updatable pg_index_column_has_property pg_index_has_property
    pg_indexam_has_property pg_partition_ancestors pg_partition_root pg_partition_tree pg_relation_filenode
    pg_relation_filepath pg_relation_is_publishable pg_relation_is_updatable pg_tablespace_location regclass to_regclass
    to_regcollation to_regnamespace to_regoper to_regoperator to_regproc to_regprocedure to_regrole to_regtype
    pg_collation_is_visible pg_conversion_is_visible pg_function_is_visible pg_opclass_is_visible pg_operator_is_visible
    pg_opfamily_is_visible pg_statistics_obj_is_visible pg_table_is_visible pg_ts_config_is_visible
    pg_ts_dict_is_visible pg_ts_parser_is_visible pg_ts_template_is_visible pg_type_is_visible has_any_column_privilege
    has_column_privilege has_database_privilege has_foreign_data_wrapper_privilege has_function_privilege
    has_language_privilege has_parameter_privilege has_schema_privilege has_sequence_privilege has_server_privilege
    has_table_privilege has_tablespace_privilege has_type_privilege pg_has_role row_security_active

    pg_database_size pg_indexes_size pg_relation_size pg_table_size pg_tablespace_size pg_total_relation_size
    pg_stat_get_dead_tuples pg_stat_get_last_analyze_time pg_stat_get_last_autoanalyze_time
    pg_stat_get_last_autovacuum_time pg_stat_get_last_vacuum_time pg_stat_get_live_tuples pg_stat_get_numscans
    current_user session_user get_current_ts_config getdatabaseencoding inet_client_addr inet_client_port
    inet_server_addr inet_server_port mxid_age pg_available_extension_versions pg_available_extensions pg_backend_pid
    pg_blocking_pids pg_char_to_encoding pg_client_encoding pg_conf_load_time pg_current_wal_lsn pg_encoding_to_char
    pg_is_in_recovery pg_is_other_temp_schema pg_last_wal_receive_lsn pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_my_temp_schema pg_postmaster_start_time pg_wal_lsn_diff
""")

# Each name is listed, since a prefix such as `st_` also has functions that read tables or make them.
POSTGIS = words("box2d box3d geography geometry geometrytype postgis_full_version postgis_lib_version postgis_version")
POSTGIS |= {
    f"st_{name}"
    for name in words("""
        3ddistance 3ddwithin 3dintersects 3dlength addpoint affine angle area asbinary asencodedpolyline asewkb asewkt
        asgeojson asgml ashexewkb askml aslatlontext asmvt asmvtgeom assvg astext astwkb azimuth boundary buffer
        buildarea centroid clipbybox2d closestpoint clusterdbscan clusterintersecting clusterkmeans clusterwithin
        collect collectionextract concavehull contains containsproperly convexhull coorddim coveredby covers crosses
        curvetoline delaunaytriangles dfullywithin difference dimension disjoint distance distancesphere
        distancespheroid dump dumppoints dumprings dumpsegments dwithin endpoint envelope equals expand extent
        exteriorring flipcoordinates force2d force3d forcepolygonccw forcepolygoncw forcerhr frechetdistance
        generatepoints geogfromtext geogfromwkb geographyfromtext geohash geometricmedian geometryfromtext geometryn
        geometrytype geomfromewkb geomfromewkt geomfromgeohash geomfromgeojson geomfromgml geomfromkml geomfromtext
        geomfromwkb hausdorffdistance hexagongrid interiorringn intersection intersects isclosed iscollection isempty
        isring issimple isvalid isvalidreason length length2d lengthspheroid linefromencodedpolyline linefromtext
        lineinterpolatepoint lineinterpolatepoints linelocatepoint linemerge linesubstring longestline m makebox2d
        makeenvelope makeline makepoint makepolygon makevalid maxdistance memsize minimumboundingcircle multi ndims node
        normalize npoints nrings numgeometries numinteriorrings numpoints offsetcurve orientedenvelope overlaps
        perimeter point pointfromgeohash pointfromtext pointn pointonsurface points pointz polygon polygonfromtext
        polygonize project reduceprecision relate removepoint removerepeatedpoints reverse rotate scale segmentize
        setpoint setsrid shiftlongitude shortestline simplify simplifypreservetopology simplifyvw snap snaptogrid split
        squaregrid srid startpoint subdivide summary symdifference tileenvelope touches transform translate unaryunion
        union voronoipolygons within x xmax xmin y ymax ymin z zmax zmin
    """)
}
PGVECTOR = words("""
    binary_quantize cosine_distance hamming_distance inner_product jaccard_distance l1_distance l2_distance l2_norm
    l2_normalize subvector vector_dims vector_norm
""")
TIMESCALE = words("""
    approx_percentile approximate_row_count chunks_detailed_size first histogram hypertable_detailed_size
    hypertable_index_size hypertable_size interpolate last locf percentile_agg show_chunks stats_agg time_bucket
    time_bucket_gapfill time_weight
""")
# pg_trgm, fuzzystrmatch, unaccent, citext, hstore, ltree, intarray, cube, earthdistance, pgcrypto and uuid-ossp.
CONTRIB = words("""
    show_limit show_trgm similarity strict_word_similarity word_similarity difference dmetaphone dmetaphone_alt
    levenshtein levenshtein_less_equal metaphone soundex unaccent citext akeys avals defined each exist hstore
    hstore_to_array hstore_to_json hstore_to_json_loose hstore_to_jsonb hstore_to_jsonb_loose skeys slice svals lca
    ltree2text nlevel subltree subpath text2ltree icount idx sort sort_asc sort_desc subarray uniq cube cube_distance
    earth_box earth_distance latitude ll_to_earth longitude armor crypt dearmor decrypt digest encrypt gen_random_bytes
    gen_salt hmac pgp_pub_decrypt pgp_pub_encrypt pgp_sym_decrypt pgp_sym_encrypt uuid_generate_v1 uuid_generate_v1mc
    uuid_generate_v3 uuid_generate_v4 uuid_generate_v5 uuid_nil uuid_ns_dns uuid_ns_url
""")
POSTGRES_EXTENSIONS = POSTGIS | PGVECTOR | TIMESCALE | CONTRIB

INFORMATION_SCHEMA = words("""
    _pg_char_max_length _pg_char_octet_length _pg_datetime_precision _pg_expandarray _pg_index_position
    _pg_interval_type _pg_numeric_precision _pg_numeric_precision_radix _pg_numeric_scale _pg_truetypid _pg_truetypmod
""")

# These change how fast a statement runs or how values are written, and not what a name means or who is asking.
TUNABLE = words("""
    application_name cpu_tuple_cost datestyle effective_cache_size enable_bitmapscan enable_hashagg enable_hashjoin
    enable_indexonlyscan enable_indexscan enable_material enable_mergejoin enable_nestloop enable_seqscan enable_sort
    extra_float_digits from_collapse_limit hnsw.ef_search hnsw.iterative_scan hnsw.max_scan_tuples
    idle_in_transaction_session_timeout intervalstyle ivfflat.iterative_scan ivfflat.probes jit join_collapse_limit
    lock_timeout maintenance_work_mem pg_trgm.similarity_threshold pg_trgm.strict_word_similarity_threshold
    pg_trgm.word_similarity_threshold plan_cache_mode random_page_cost seq_page_cost statement_timeout timezone work_mem
""")
# Other settings may hold a password or a key.
SHOWABLE = TUNABLE | words("""
    block_size client_encoding default_table_access_method default_tablespace default_text_search_config
    default_transaction_isolation default_transaction_read_only in_hot_standby integer_datetimes is_superuser lc_collate
    lc_ctype max_connections max_identifier_length max_index_keys max_parallel_workers_per_gather role search_path
    server_encoding server_version server_version_num session_authorization shared_buffers standard_conforming_strings
    transaction_isolation transaction_read_only
""")

TABLE_PRAGMAS = words("table_info table_xinfo index_list foreign_key_list")
SCHEMA_PRAGMAS = words("table_list index_info index_xinfo integrity_check quick_check")
STATUS_PRAGMAS = words("""
    application_id auto_vacuum automatic_index busy_timeout cache_size cache_spill collation_list compile_options
    data_version database_list defer_foreign_keys encoding foreign_keys freelist_count function_list
    ignore_check_constraints journal_mode journal_size_limit locking_mode max_page_count mmap_size module_list
    page_count page_size pragma_list query_only read_uncommitted recursive_triggers schema_version secure_delete
    synchronous temp_store trusted_schema user_version wal_autocheckpoint
""")
SQLITE_TABLE_FUNCTIONS = words("generate_series json_each json_tree jsonb_each jsonb_tree")

SQLITE = _EVERYWHERE | words("""
    group_concat median percentile percentile_cont percentile_disc string_agg total
    acosh asinh atanh cosh log2 random randomblob sinh tanh trunc
    char glob hex if ifnull iif instr like likelihood likely printf quote regexp soundex typeof unhex unicode unistr
    unistr_quote unlikely zeroblob
    current_date current_time current_timestamp datetime julianday strftime timediff unixepoch
    changes last_insert_rowid sqlite_source_id sqlite_version total_changes
    bm25 highlight matchinfo offsets snippet

    json json_array json_array_length json_error_position json_extract json_group_array json_group_object json_insert
    json_patch json_pretty json_quote json_remove json_replace json_set json_type json_valid jsonb jsonb_array
    jsonb_extract jsonb_group_array jsonb_group_object jsonb_insert jsonb_object jsonb_patch jsonb_remove
    jsonb_replace jsonb_set
""")

MYSQL = _EVERYWHERE | words("""
    any_value bit_and bit_or bit_xor group_concat grouping std stddev stddev_pop stddev_samp var_pop var_samp variance
    bit_count conv cot crc32 greatest least log2 rand truncate
    cast convert if ifnull interval isnull

    ascii bin bit_length char char_length character_length charset coercibility collation elt export_set field
    find_in_set from_base64 hex insert instr lcase left locate lpad make_set mid oct ord position quote regexp_instr
    regexp_like regexp_replace regexp_substr repeat reverse right rpad soundex space strcmp substring_index to_base64
    ucase unhex weight_string

    adddate addtime convert_tz curdate current_date current_time current_timestamp curtime date_add date_format
    date_sub datediff day dayname dayofmonth dayofweek dayofyear extract from_days from_unixtime get_format hour
    last_day localtime localtimestamp makedate maketime microsecond minute month monthname now period_add period_diff
    quarter sec_to_time second str_to_date subdate subtime sysdate time_format time_to_sec timediff timestamp
    timestampadd timestampdiff to_days to_seconds unix_timestamp utc_date utc_time utc_timestamp week weekday
    weekofyear year yearweek

    json_array json_array_append json_array_insert json_arrayagg json_contains json_contains_path json_depth
    json_extract json_insert json_keys json_length json_merge_patch json_merge_preserve json_objectagg json_overlaps
    json_pretty json_quote json_remove json_replace json_schema_valid json_search json_set json_storage_size
    json_table json_type json_unquote json_valid json_value

    aes_decrypt aes_encrypt bin_to_uuid compress inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 is_ipv6 is_uuid md5
    random_bytes sha sha1 sha2 uncompress uuid uuid_to_bin
    point st_area st_asgeojson st_astext st_buffer st_contains st_distance st_distance_sphere st_geomfromgeojson
    st_geomfromtext st_intersects st_latitude st_length st_longitude st_srid st_within st_x st_y
    mbrcontains mbrintersects mbrwithin st_asbinary st_aswkt st_centroid st_convexhull st_crosses st_difference
    st_disjoint st_envelope st_equals st_geohash st_geometrytype st_geomfromwkb st_intersection st_isvalid
    st_makeenvelope st_overlaps st_pointfromtext st_simplify st_touches st_transform st_union
    current_role format_bytes format_pico_time
    connection_id current_user database found_rows last_insert_id row_count schema session_user system_user user version
""")
