-- A queue file of format 1, as SQL. Every later release must open it whole, so it is never edited.
BEGIN TRANSACTION;
CREATE TABLE tallies (
    route TEXT, state TEXT, writes INTEGER, ordered INTEGER, size INTEGER, PRIMARY KEY (route, state)
) WITHOUT ROWID;
INSERT INTO "tallies" VALUES('main','dead',1,0,300);
INSERT INTO "tallies" VALUES('main','superseded',1,1,300);
INSERT INTO "tallies" VALUES('main','waiting',2,2,600);
CREATE TABLE writes (
    id INTEGER PRIMARY KEY,
    route TEXT NOT NULL,
    resource INTEGER,
    state TEXT NOT NULL,
    accepted REAL NOT NULL,
    since REAL NOT NULL,
    due REAL, -- Set only on a waiting write with no other ahead of it.
    attempts INTEGER NOT NULL,
    reason TEXT NOT NULL,
    size INTEGER NOT NULL,
    method BLOB NOT NULL,
    target BLOB NOT NULL,
    host BLOB NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
);
INSERT INTO "writes" VALUES(1798761600000001,'main',3898854891419891603,'superseded',1798761600.0,1798761600.0,NULL,0,'timeout',300,X'505554',X'2F6974656D732F36',X'73686F702E74657374',X'0D0A417574686F72697A6174696F6E3A20426561726572206578616D706C650D0A4964656D706F74656E63792D4B65793A206B65792D31',X'736978');
INSERT INTO "writes" VALUES(1798761600000002,'main',NULL,'dead',1798761600.0,1798761600.0,NULL,1,'400',300,X'504F5354',X'2F6F72646572733F613D31',X'73686F702E74657374',X'0D0A417574686F72697A6174696F6E3A20426561726572206578616D706C650D0A4964656D706F74656E63792D4B65793A206B65792D32',X'00FF206F72646572');
INSERT INTO "writes" VALUES(1798761600000003,'main',2894622547107849141,'waiting',1798761600.0,1798761600.0,1798761600.0,0,'connect',300,X'505554',X'2F6974656D732F37',X'73686F702E74657374',X'0D0A417574686F72697A6174696F6E3A20426561726572206578616D706C650D0A4964656D706F74656E63792D4B65793A206B65792D33',X'736576656E');
INSERT INTO "writes" VALUES(1798761600000004,'main',2894622547107849141,'waiting',1798761600.0,1798761600.0,NULL,0,'behind',300,X'44454C455445',X'2F6974656D732F37',X'73686F702E74657374',X'0D0A417574686F72697A6174696F6E3A20426561726572206578616D706C650D0A4964656D706F74656E63792D4B65793A206B65792D34',X'');
CREATE INDEX writes_by_due ON writes (route, due) WHERE due IS NOT NULL;
CREATE INDEX writes_by_age ON writes (route, state, since);
CREATE INDEX writes_by_resource ON writes (resource, state) WHERE resource IS NOT NULL;
CREATE TRIGGER tally_insert AFTER INSERT ON writes BEGIN
    INSERT INTO tallies VALUES (new.route, new.state, 1, new.resource IS NOT NULL, new.size)
    ON CONFLICT (route, state) DO UPDATE
    SET writes = writes + 1, ordered = ordered + excluded.ordered, size = size + excluded.size;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON writes BEGIN
    UPDATE tallies
    SET writes = writes - 1, ordered = ordered - (old.resource IS NOT NULL), size = size - old.size
    WHERE route = old.route AND state = old.state;
END;
CREATE TRIGGER tally_update AFTER UPDATE OF state ON writes BEGIN
    UPDATE tallies
    SET writes = writes - 1, ordered = ordered - (old.resource IS NOT NULL), size = size - old.size
    WHERE route = old.route AND state = old.state;
    INSERT INTO tallies VALUES (new.route, new.state, 1, new.resource IS NOT NULL, new.size)
    ON CONFLICT (route, state) DO UPDATE
    SET writes = writes + 1, ordered = ordered + excluded.ordered, size = size + excluded.size;
END;
COMMIT;
PRAGMA application_id = 1936094577;
PRAGMA user_version = 1;
