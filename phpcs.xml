<?xml version="1.0"?>
<ruleset name="deploykit">
    <description>PSR-12, with Laravel's habits, for the PHP that runs on hosts. See also tests/lint.</description>

    <file>deploykit</file>
    <arg name="extensions" value="php"/>
    <arg name="basepath" value="."/>
    <arg name="report" value="emacs"/>
    <config name="php_version" value="70400"/>

    <rule ref="PSR12">
        <!-- Nothing is autoloaded: a program is sent whole, and its last file starts it. -->
        <exclude name="PSR1.Files.SideEffects"/>
        <exclude name="PSR1.Classes.ClassDeclaration"/>
        <!-- Laravel writes `new Thing` and `'a'.$b`. -->
        <exclude name="PSR12.Classes.ClassInstantiation"/>
        <exclude name="PSR12.Operators.OperatorSpacing"/>
    </rule>
    <rule ref="Squiz.WhiteSpace.OperatorSpacing">
        <properties>
            <property name="ignoreNewlines" value="true"/>
        </properties>
    </rule>
    <rule ref="Generic.Files.LineLength">
        <properties>
            <property name="lineLimit" value="120"/>
            <property name="absoluteLineLimit" value="120"/>
        </properties>
    </rule>

    <rule ref="Generic.Arrays.DisallowLongArraySyntax"/>
    <rule ref="Generic.CodeAnalysis.JumbledIncrementer"/>
    <rule ref="Generic.PHP.BacktickOperator"/>
    <rule ref="Generic.PHP.DiscourageGoto"/>
    <rule ref="Squiz.Operators.ValidLogicalOperators"/>
    <rule ref="Squiz.PHP.GlobalKeyword"/>
    <rule ref="Generic.Metrics.NestingLevel"/>
    <rule ref="Generic.PHP.ForbiddenFunctions">
        <properties>
            <property name="forbiddenFunctions" type="array">
                <element key="dd" value="null"/>
                <element key="dump" value="null"/>
                <element key="extract" value="null"/>
                <element key="print_r" value="null"/>
                <element key="var_dump" value="null"/>
            </property>
        </properties>
    </rule>
</ruleset>
